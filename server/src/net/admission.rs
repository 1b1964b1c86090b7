//! The limits that a new connection must pass, kept in step with the dynamic settings.

use std::cell::RefCell;
use std::sync::Arc;

use tailrace_config::{ConnectionLimits, Settings};
use tokio::sync::watch;

use super::addresses::{AddressLimits, Addresses};
use super::seats::Seats;
use super::unauthenticated::Unauthenticated;
use crate::catalog::Catalog;

pub struct Admission {
    pub seats: Arc<Seats>,
    pub addresses: RefCell<Addresses>,
    pub unauthenticated: RefCell<Unauthenticated>,
    in_force: RefCell<ConnectionLimits>,
}

impl Admission {
    /// With the values of the start-up, of which `addresses` have been looked up.
    pub fn new(settings: &Settings, addresses: AddressLimits) -> Admission {
        let admission = Admission {
            seats: Arc::default(),
            addresses: RefCell::new(Addresses::new(addresses)),
            unauthenticated: RefCell::default(),
            in_force: RefCell::new(settings.connection_limits()),
        };
        admission.set_total(settings);
        admission
    }

    fn set_total(&self, settings: &Settings) {
        let total = settings.connection_limits().total;
        self.seats.set_limit(total);
        self.unauthenticated.borrow_mut().set_limit(settings.broker().max_unauthenticated, total);
    }

    /// Puts the limits of the latest catalog in force.
    pub async fn update(&self, catalogs: &mut watch::Receiver<Catalog>) {
        let settings = catalogs.borrow_and_update().settings.clone();
        let limits = settings.connection_limits();
        if self.in_force.replace(limits.clone()) == limits {
            return;
        }
        self.set_total(&settings);
        let before = self.addresses.borrow().limits.clone();
        let look_up = tokio::task::spawn_blocking(move || before.resolve(&limits));
        let Ok((addresses, failures)) = look_up.await else { return };
        for failure in failures {
            tracing::warn!("cannot look up a host of max.connections.per.ip.overrides: {failure}");
        }
        self.addresses.borrow_mut().limits = addresses;
    }

    /// Never finishes.
    pub async fn follow(&self, mut catalogs: watch::Receiver<Catalog>) {
        while catalogs.changed().await.is_ok() {
            self.update(&mut catalogs).await;
        }
        std::future::pending().await
    }
}
