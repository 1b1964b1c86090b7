//! Serves one connection to the controller listener, once it is past TLS and SASL.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;

use super::answer::answer;
use super::feed;
use super::forward::bounded;
use super::frame::{Duplex, Frame, MAX_FRAME_BYTES, Wire, within};
use super::host::Host;
use super::level::too_old;
use super::links::MAX_IDLE;
use super::messages::{Card, Greeting, Hello, MAX_OPENING_BYTES, Request, Response};
use super::timing::TIMEOUT;
use crate::error::ClusterError;

/// Says why the peer may not go on, if it may not. It is asked before every request.
pub type Permit = dyn Fn() -> Result<(), String> + Send + Sync;

pub async fn serve(host: &Host, stream: Box<dyn Duplex>, from: IpAddr, permit: &Permit) {
    let peers = &host.process.peers;
    let mut wire = Wire::new(stream, peers.timing.dial());
    if let Err(error) = converse(host, &mut wire, permit).await
        && matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::PermissionDenied)
    {
        peers.complaints.warn(format!("the controller listener refused {from}: {error}"));
    }
}

async fn converse(host: &Host, wire: &mut Wire, permit: &Permit) -> io::Result<()> {
    let (peers, timing) = (&host.process.peers, host.process.peers.timing);
    let hello = within(timing.dial(), wire.receive(timing.dial(), MAX_OPENING_BYTES)).await?;
    let hello: Hello = hello.decode().await?;
    let denied = |why| io::Error::new(ErrorKind::PermissionDenied, why);
    let permitted = permit();
    let card = permitted.is_ok().then_some(host.card().await?);
    let refusal = permitted.err().or_else(|| mismatch(&hello, card.as_ref()?));
    let is_peer = refusal.is_none() && hello.from.node != peers.me.node;
    let _counted = (is_peer && hello.to.is_some()).then(|| peers.presence.connect(hello.from.node));
    if is_peer && hello.is_stopping {
        peers.presence.note_stopping(hello.from.node);
    }
    wire.send(Frame::encode(Greeting { card, refusal: refusal.clone() }).await?).await?;
    if let Some(why) = refusal {
        return Err(denied(why));
    }
    if hello.to.is_none() {
        return Ok(());
    }
    if let Some(address) = &hello.address {
        peers.learn(hello.from.node, address);
    }
    let connection = Arc::new(());
    loop {
        let frame = wire.receive(MAX_IDLE * 2, MAX_FRAME_BYTES).await?;
        permit().map_err(denied)?;
        let node = host.node().ok().filter(|it| Some(&it.cluster_id) == hello.cluster_id.as_ref());
        let Some(node) = node else { return Ok(()) };
        // In an answer, and not in the greeting, since every release ends its start on this one.
        if let Some(why) = too_old(hello.from, hello.supported_level, node.feature_level()) {
            let refusal = Response::from(ClusterError::Excluded(why.clone()));
            wire.send(Frame::encode(refusal).await?).await?;
            return Err(denied(why));
        }
        let work = async {
            let request = frame.decode().await?;
            let answering = async {
                match request {
                    Request::Fetch(it) => feed::answer(&node, &hello, &connection, it).await,
                    other => answer(&node, other).await,
                }
            };
            let response = bounded(&node, TIMEOUT, answering).await;
            Frame::encode(response.unwrap_or_else(Response::from)).await
        };
        let frame = wire.while_alive(timing.heartbeat(), work).await?;
        wire.send(frame).await?;
    }
}

fn mismatch(Hello { cluster_id, from, to, .. }: &Hello, own: &Card) -> Option<String> {
    match (cluster_id, &own.cluster_id, to) {
        (Some(theirs), Some(ours), _) if theirs != ours => {
            Some(format!("{from} is of cluster {theirs:.40}, and {} of cluster {ours}", own.id))
        }
        (_, _, Some(to)) if *to != own.id => {
            Some(format!("{from} called {to}, and reached {}", own.id))
        }
        (None, _, Some(_)) | (_, None, Some(_)) => {
            Some(format!("{from} and {} are not yet of one cluster", own.id))
        }
        _ => None,
    }
}
