//! The requests of consumer groups.

use std::sync::Arc;

use super::context::{Caller, Node};
use super::response::{Hangup, Outgoing, ReplyTo};
use crate::wire::Request;

pub async fn answer(_: Arc<Node>, _: Caller, _: ReplyTo, _: Request) -> Result<Outgoing, Hangup> {
    Err(Hangup("not served yet".into()))
}
