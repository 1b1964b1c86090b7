//! Counts the connections of each address, for `max.connections.per.ip`.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Weak};

use tailrace_config::ConnectionLimits;

/// Addresses without connections are not swept from a smaller table.
const SWEEP_FROM: usize = 1024;

#[derive(Clone, Default)]
pub struct AddressLimits {
    default: usize,
    /// What each host of the overrides last stood for.
    hosts: HashMap<String, Vec<IpAddr>>,
    overrides: HashMap<IpAddr, usize>,
}

impl AddressLimits {
    /// Blocks while it looks up the names among the overrides. One that it cannot find keeps the
    /// addresses that it has here, and is returned with the cause.
    pub fn resolve(&self, limits: &ConnectionLimits) -> (AddressLimits, Vec<String>) {
        let mut new = AddressLimits { default: limits.per_ip, ..AddressLimits::default() };
        let mut failures = Vec::new();
        for (host, limit) in &limits.overrides {
            let addresses = match (host.as_str(), 0).to_socket_addrs() {
                Ok(found) => found.map(|it| it.ip().to_canonical()).collect(),
                Err(error) => {
                    failures.push(format!("{host}: {error}"));
                    self.hosts.get(host).cloned().unwrap_or_default()
                }
            };
            new.overrides.extend(addresses.iter().map(|&it| (it, *limit)));
            new.hosts.insert(host.clone(), addresses);
        }
        (new, failures)
    }
}

pub struct Addresses {
    pub limits: AddressLimits,
    /// Each connection holds a reference, so a shard closes one without a lock.
    open: HashMap<IpAddr, Weak<()>>,
    sweep_at: usize,
}

impl Addresses {
    pub fn new(limits: AddressLimits) -> Addresses {
        Addresses { limits, open: HashMap::new(), sweep_at: SWEEP_FROM }
    }

    /// A place to hold until the connection closes, or else the limit that was reached.
    pub fn admit(&mut self, address: IpAddr) -> Result<Arc<()>, usize> {
        let address = address.to_canonical();
        let limit = self.limits.overrides.get(&address).copied().unwrap_or(self.limits.default);
        let open = self.open.get(&address);
        if open.map_or(0, Weak::strong_count) >= limit {
            return Err(limit);
        }
        let place = open.and_then(Weak::upgrade).unwrap_or_default();
        self.open.insert(address, Arc::downgrade(&place));
        if self.open.len() >= self.sweep_at {
            self.open.retain(|_, places| places.strong_count() > 0);
            self.sweep_at = SWEEP_FROM.max(2 * self.open.len());
        }
        Ok(place)
    }
}
