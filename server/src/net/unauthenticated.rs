//! Bounds the connections that have yet to finish TLS and SASL.
//!
//! When there is no room, the network that holds most gives up its oldest connection. So a flood
//! from one place displaces itself, and a crowd of real clients still gets through a part at a time.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use tailrace_runtime::open_file_limit;
use tokio::sync::oneshot;

/// A connection this young gives way only to a network that holds fewer.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Unauthenticated {
    limit: usize,
    /// Oldest first. Those that have dropped their slots are swept when it is full.
    held: VecDeque<Holder>,
}

struct Holder {
    network: IpAddr,
    since: Instant,
    /// Dropping it revokes the slot.
    slot: oneshot::Sender<()>,
}

/// A connection's place among the unauthenticated. A shard gives it up without a lock, by dropping it.
pub struct HandshakeSlot(oneshot::Receiver<()>);

/// Finishes if the connection holds a slot and must close to make room for another. The slot is
/// gone then.
pub async fn revoked(slot: &mut Option<HandshakeSlot>) {
    let Some(HandshakeSlot(notice)) = slot else { return std::future::pending().await };
    let _ = notice.await;
    *slot = None;
}

impl Unauthenticated {
    pub fn set_limit(&mut self, wanted: usize, max_connections: usize) {
        // Logs may take half of the descriptors.
        let room = (max_connections / 2).min(open_file_limit() / 4);
        self.limit = wanted.min(room).max(1);
    }

    /// A slot, or else the limit that was reached.
    pub fn admit(&mut self, address: IpAddr, now: Instant) -> Result<HandshakeSlot, usize> {
        let network = network_of(address);
        if self.held.len() >= self.limit {
            self.held.retain(|it| !it.slot.is_closed());
        }
        if self.held.len() >= self.limit {
            self.held.remove(self.displaced_by(network, now).ok_or(self.limit)?);
        }
        let (slot, held) = oneshot::channel();
        self.held.push_back(Holder { network, since: now, slot });
        Ok(HandshakeSlot(held))
    }

    fn displaced_by(&self, newcomer: IpAddr, now: Instant) -> Option<usize> {
        let mut counts = HashMap::from([(newcomer, 0_usize)]);
        for holder in &self.held {
            *counts.entry(holder.network).or_default() += 1;
        }
        let most = *counts.values().max()?;
        let oldest = self.held.iter().position(|it| counts[&it.network] == most)?;
        (most > counts[&newcomer] + 1 || now - self.held[oldest].since >= GRACE).then_some(oldest)
    }
}

/// One IPv6 host can have a whole /64.
fn network_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn filled(addresses: [&str; 3], now: Instant) -> (Unauthenticated, [HandshakeSlot; 3]) {
        let mut unauthenticated = Unauthenticated { limit: 3, held: VecDeque::new() };
        let slots = addresses.map(|it| unauthenticated.admit(ip(it), now).unwrap());
        (unauthenticated, slots)
    }

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    fn revoked(slots: [HandshakeSlot; 3]) -> [bool; 3] {
        slots.map(|it| super::revoked(&mut Some(it)).now_or_never().is_some())
    }

    #[test]
    fn network_that_holds_most_gives_way_to_others_and_not_to_itself() {
        let now = Instant::now();
        let (mut unauthenticated, slots) = filled(["10.0.0.1", "fd00::1", "fd00::2"], now);
        assert_eq!(unauthenticated.admit(ip("fd00::3"), now).err(), Some(3));
        assert!(unauthenticated.admit(ip("10.0.0.2"), now).is_ok());
        assert_eq!(revoked(slots), [false, true, false]);
    }

    #[test]
    fn crowd_keeps_its_places_for_the_grace() {
        let now = Instant::now();
        let (mut unauthenticated, slots) = filled(["10.0.0.1", "10.0.0.2", "10.0.0.3"], now);
        assert!(unauthenticated.admit(ip("10.0.0.4"), now + GRACE / 2).is_err());
        assert!(unauthenticated.admit(ip("10.0.0.4"), now + GRACE).is_ok());
        assert_eq!(revoked(slots), [true, false, false]);
    }

    #[test]
    fn dropped_slot_makes_room() {
        let now = Instant::now();
        let (mut unauthenticated, [first, second, third]) = filled(["10.0.0.1"; 3], now);
        drop(second);
        let fourth = unauthenticated.admit(ip("10.0.0.1"), now).unwrap();
        assert_eq!(revoked([first, third, fourth]), [false; 3]);
    }
}
