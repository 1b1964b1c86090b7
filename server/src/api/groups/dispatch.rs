//! Sends each group request to its handler.

use std::sync::Arc;

use super::{admin, find, membership, offsets, staging};
use crate::api::context::{Caller, Node};
use crate::api::permit::Permit;
use crate::api::response::{Hangup, Outgoing, ReplyTo};
use crate::wire::Request;

pub async fn answer(
    node: Arc<Node>,
    permit: Permit,
    caller: Caller,
    to: ReplyTo,
    request: Request,
) -> Result<Outgoing, Hangup> {
    let (mut out, version, groups) = (Outgoing::default(), to.version, &node.groups);
    match request {
        Request::FindCoordinator(it) => {
            out.push(to, &find::coordinators(&node, &permit, &caller, it, version).await)
        }
        Request::JoinGroup(it) => {
            out.push(to, &membership::join(groups, caller, it, version).await)
        }
        Request::SyncGroup(it) => out.push(to, &membership::sync(groups, it, version).await),
        Request::Heartbeat(it) => out.push(to, &membership::heartbeat(groups, it).await),
        Request::LeaveGroup(it) => out.push(to, &membership::leave(groups, it, version).await),
        Request::OffsetCommit(it) => {
            out.push(to, &offsets::commit(&node, &permit, it, version).await)
        }
        Request::TxnOffsetCommit(it) => {
            out.push(to, &staging::commit(&node, &permit, it, version).await)
        }
        Request::OffsetFetch(it) => {
            out.push(to, &offsets::fetch(groups, &permit, it, version).await?)
        }
        Request::OffsetDelete(it) => out.push(to, &offsets::delete(&node, &permit, it).await),
        Request::ListGroups(it) => out.push(to, &admin::list(groups, &permit, it).await),
        Request::DescribeGroups(it) => {
            out.push(to, &admin::describe(groups, &permit, it, version).await?)
        }
        Request::DeleteGroups(it) => out.push(to, &admin::delete(groups, &permit, it).await),
        _ => Err(Hangup("the request is not one for a group coordinator".into())),
    }?;
    Ok(out)
}
