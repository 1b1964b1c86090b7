//! Notices that the role of another broker has moved.

use tokio::sync::watch;

use crate::partition::Catalog;

/// Finishes once `is_so` holds for the catalog, and never if the broker stops first.
pub async fn until(catalogs: &watch::Receiver<Catalog>, is_so: impl FnMut(&Catalog) -> bool) {
    if catalogs.clone().wait_for(is_so).await.is_err() {
        std::future::pending().await
    }
}
