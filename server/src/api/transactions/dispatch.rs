//! Sends each request for a transaction coordinator, or from one, to its handler.

use std::sync::Arc;

use tailrace_protocol::wire::Request;

use super::{admin, course};
use crate::api::context::Node;
use crate::api::footprint;
use crate::api::permit::Permit;
use crate::api::reservation::Reservation;
use crate::api::response::{Hangup, Outgoing, ReplyTo, Unanswered};

pub async fn answer(
    node: Arc<Node>,
    permit: Permit,
    to: ReplyTo,
    request: Request,
    mut memory: Reservation,
) -> Result<Outgoing, Unanswered> {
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
        Request::DescribeTransactions(it) => {
            out.push(to, &admin::describe(node, permit, it, &mut memory).await?)
        }
        Request::ListTransactions(it) => {
            memory.try_grow(footprint::listed(node.transactions.extent().await))?;
            out.push(to, &admin::list(node, permit, it).await)
        }
        _ => Err(Hangup("the request is not one for a transaction coordinator".into())),
    }?;
    out.hold(memory);
    Ok(out)
}
