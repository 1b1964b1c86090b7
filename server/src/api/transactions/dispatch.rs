//! Sends each request for a transaction coordinator, or from one, to its handler.

use std::sync::Arc;

use super::{admin, course};
use crate::api::context::Node;
use crate::api::permit::Permit;
use crate::api::response::{Hangup, Outgoing, ReplyTo};
use crate::wire::Request;

pub async fn answer(
    node: Arc<Node>,
    permit: Permit,
    to: ReplyTo,
    request: Request,
) -> Result<Outgoing, Hangup> {
    let (mut out, node, permit, version) = (Outgoing::default(), &*node, &permit, to.version);
    match request {
        Request::AddPartitionsToTxn(it) => {
            out.push(to, &course::add_partitions(node, permit, it, version).await)
        }
        Request::AddOffsetsToTxn(it) => {
            out.push(to, &course::add_offsets(node, permit, it, version).await)
        }
        Request::EndTxn(it) => out.push(to, &course::end(node, it, version).await),
        Request::WriteTxnMarkers(it) => {
            out.push(to, &course::write_markers(node, permit, it).await)
        }
        Request::DescribeTransactions(it) => out.push(to, &admin::describe(node, permit, it).await),
        Request::ListTransactions(it) => out.push(to, &admin::list(node, permit, it).await),
        _ => Err(Hangup("the request is not one for a transaction coordinator".into())),
    }?;
    Ok(out)
}
