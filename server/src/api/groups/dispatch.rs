//! Sends each group request to its handler.

use std::sync::Arc;

use tailrace_protocol::wire::Request;

use super::listing::Listing;
use super::{admin, find, membership, offsets, staging};
use crate::api::context::{Caller, Node};
use crate::api::footprint;
use crate::api::permit::Permit;
use crate::api::reservation::Reservation;
use crate::api::response::{Hangup, Outgoing, ReplyTo, Unanswered};

pub async fn answer(
    node: Arc<Node>,
    permit: Permit,
    caller: Caller,
    to: ReplyTo,
    request: Request,
    mut memory: Reservation,
) -> Result<Outgoing, Unanswered> {
    let (version, groups) = (to.version, &node.groups);
    let mut out = match request {
        Request::FindCoordinator(it) => {
            Outgoing::of(to, &find::coordinators(&node, &permit, &caller, it, version).await)
        }
        Request::JoinGroup(it) => {
            Outgoing::of(to, &membership::join(groups, caller, it, version, &mut memory).await)
        }
        Request::SyncGroup(it) => {
            Outgoing::of(to, &membership::sync(groups, it, version, &mut memory).await)
        }
        Request::Heartbeat(it) => Outgoing::of(to, &membership::heartbeat(groups, it).await),
        Request::LeaveGroup(it) => Outgoing::of(to, &membership::leave(groups, it, version).await),
        Request::OffsetCommit(it) => {
            Outgoing::of(to, &offsets::commit(&node, &permit, it, version).await)
        }
        Request::TxnOffsetCommit(it) => {
            Outgoing::of(to, &staging::commit(&node, &permit, it, version).await)
        }
        Request::OffsetFetch(it) => {
            let listing = Listing::new(groups, &mut memory);
            Outgoing::of(to, &offsets::fetch(listing, &permit, it, version).await?)
        }
        Request::OffsetDelete(it) => Outgoing::of(to, &offsets::delete(&node, &permit, it).await),
        Request::ListGroups(it) => {
            memory.try_grow(footprint::listed(groups.extent().await))?;
            Outgoing::of(to, &admin::list(groups, &permit, it).await)
        }
        Request::DescribeGroups(it) => {
            let listing = Listing::new(groups, &mut memory);
            Outgoing::of(to, &admin::describe(listing, &permit, it, version).await?)
        }
        Request::DeleteGroups(it) => Outgoing::of(to, &admin::delete(groups, &permit, it).await),
        _ => Err(Hangup("the request is not one for a group coordinator".into())),
    }?;
    out.hold(memory);
    Ok(out)
}
