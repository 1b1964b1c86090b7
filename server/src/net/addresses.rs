//! Counts the connections of each address, for `max.connections.per.ip`.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Weak};

use tailrace_config::BrokerConfig;

/// Addresses without connections are not swept from a smaller table.
const SWEEP_FROM: usize = 1024;

pub struct Addresses {
    limit: usize,
    overrides: HashMap<IpAddr, usize>,
    /// Each connection holds a reference, so a shard closes one without a lock.
    open: HashMap<IpAddr, Weak<()>>,
    sweep_at: usize,
}

impl Addresses {
    /// Blocks while it looks up the names among the overrides.
    pub fn resolve(config: &BrokerConfig) -> io::Result<Addresses> {
        let mut overrides = HashMap::new();
        for (host, limit) in &config.max_connections_overrides {
            let found = (host.as_str(), 0).to_socket_addrs();
            let found = found.map_err(|error| io::Error::other(format!("{host}: {error}")))?;
            overrides.extend(found.map(|address| (address.ip().to_canonical(), *limit)));
        }
        let limit = config.max_connections_per_ip;
        Ok(Addresses { limit, overrides, open: HashMap::new(), sweep_at: SWEEP_FROM })
    }

    /// A place to hold until the connection closes, or else the limit that was reached.
    pub fn admit(&mut self, address: IpAddr) -> Result<Arc<()>, usize> {
        let address = address.to_canonical();
        let limit = self.overrides.get(&address).copied().unwrap_or(self.limit);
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
