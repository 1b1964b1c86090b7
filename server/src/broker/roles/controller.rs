//! The life of a node that is only a controller.

use std::net::SocketAddr;

use super::Joined;
use crate::broker::acl_guard;
use crate::broker::error::Error;

/// The quorum's threads do the work. This announces the node, and returns when it must stop.
pub async fn controller(joined: Joined<'_>, address: SocketAddr) -> Result<(), Error> {
    let Joined { settings, cluster, status, http, caller, .. } = joined;
    let config = settings.broker();
    let listener = config.controller_listener.as_ref();
    // A listener that knows nobody by name is open with an authorizer too.
    let knows_peers = listener.is_some_and(|it| it.tls.is_some() || it.sasl.is_some());
    if knows_peers {
        acl_guard::check(settings, cluster)?;
    }
    http.announce();
    status.voting(cluster);
    tracing::info!("controller {} is listening on {address}", config.node_id);
    let listeners = Vec::from_iter(listener.map(|it| (it.name.clone(), address)));
    caller.started(joined.started(listeners, None)?);
    let failure = async {
        let mut images = cluster.images();
        tokio::select! {
            error = acl_guard::watch(settings, cluster), if knows_peers => error,
            _ = images.wait_for(|_| false) => Error::new("the metadata store has failed"),
        }
    };
    caller.unless_stopped(failure).await.map_or(Ok(()), Err)
}
