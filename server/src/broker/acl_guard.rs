//! Keeps a node with no authorizer from serving a cluster that has ACLs.

use tailrace_config::Settings;
use tailrace_metadata::Image;
use tailrace_quorum::Cluster;

use super::error::Error;

/// Fails if the broker must not serve the metadata as it is now.
pub fn check(settings: &Settings, cluster: &Cluster) -> Result<(), Error> {
    let is_guarded = has_acls(&cluster.images().borrow());
    settings.objection_to_acls().filter(|_| is_guarded).map_or(Ok(()), |why| Err(Error::new(why)))
}

/// Finishes when that comes to be so, because another broker has taken the first ACL.
pub async fn watch(settings: &Settings, cluster: &Cluster) -> Error {
    if let Some(why) = settings.objection_to_acls()
        && cluster.images().wait_for(|image| has_acls(image)).await.is_ok()
    {
        return Error::new(why);
    }
    std::future::pending().await
}

fn has_acls(image: &Image) -> bool {
    image.acls().iter().next().is_some()
}
