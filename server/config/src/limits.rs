//! The limits on connections and on the cleaner, which follow the dynamic values.

use std::net::IpAddr;
use std::time::Duration;

use super::Settings;
use super::address::is_name;
use super::keys::*;
use super::layers::Layers;
use super::setting::items;

/// A dynamic limit hides the file's, and only a client can raise it again. So it must leave room for one,
/// beside the followers.
const LEAST_LIVE_CONNECTIONS: usize = 100;

/// How many client connections may be open at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionLimits {
    pub total: usize,
    pub per_ip: usize,
    /// Each host with its own count. An IPv6 address has no brackets.
    pub overrides: Vec<(String, usize)>,
}

impl Settings {
    pub fn connection_limits(&self) -> ConnectionLimits {
        let overrides = self.layers.get(MAX_CONNECTIONS_PER_IP_OVERRIDES);
        ConnectionLimits {
            total: self.layers.get(MAX_CONNECTIONS),
            per_ip: self.layers.get(MAX_CONNECTIONS_PER_IP),
            overrides: host_counts(&overrides).unwrap_or_default(),
        }
    }

    pub fn cleaner_backoff(&self) -> Duration {
        Duration::from_millis(self.layers.get(LOG_CLEANER_BACKOFF_MS))
    }

    /// For all shards together.
    pub fn cleaner_map_bytes(&self) -> usize {
        self.layers.get(LOG_CLEANER_DEDUPE_BUFFER_SIZE)
    }
}

/// `None` unless it is a list of `HOST:COUNT`.
pub(super) fn host_counts(list: &str) -> Option<Vec<(String, usize)>> {
    let parse = |item: &str| {
        let (host, count) = item.rsplit_once(':')?;
        let host = host.trim().trim_start_matches('[').trim_end_matches(']');
        let is_sound = host.parse::<IpAddr>().is_ok() || (!host.is_empty() && is_name(host));
        is_sound.then_some((host.to_owned(), count.trim().parse().ok()?))
    };
    items(list).map(parse).collect()
}

/// Refuses a dynamic value of `key` that would shut out the client who could change it back.
pub(super) fn check_way_back(layers: &Layers, key: &str) -> Result<(), String> {
    let shuts_out_this_host = |(host, count): &(String, usize)| {
        *count == 0
            && (host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback()))
    };
    let overrides = host_counts(&layers.get(MAX_CONNECTIONS_PER_IP_OVERRIDES)).unwrap_or_default();
    if key == MAX_CONNECTIONS_PER_IP_OVERRIDES.name() && overrides.iter().any(shuts_out_this_host) {
        return Err(format!(
            "{key} would shut out this host; set it in the settings file and restart"
        ));
    }
    let floors = [(MAX_CONNECTIONS, LEAST_LIVE_CONNECTIONS), (MAX_CONNECTIONS_PER_IP, 1)];
    match floors.into_iter().find(|&(it, least)| it.name() == key && layers.get(it) < least) {
        None => Ok(()),
        Some((_, least)) => Err(format!(
            "{key} under {least} could shut out the client that is to raise it again; \
             set it in the settings file and restart"
        )),
    }
}
