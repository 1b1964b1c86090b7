//! Cold bytes and throttle time by client, under a bounded number of names.
//!
//! A meter only adds to atomics. Who is listed by name is settled later, at a scrape or when many
//! meters are new: those who have used most of late. What the rest use goes to one total. So a
//! meter may be kept for as long as its connection lasts, and nothing is lost or counted twice.
//! Shards neither settle nor wait for those who do.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::observe::label::label;

/// How many clients are listed by name.
const MAX_LISTED: usize = 200;

/// Past use counts half as much after this long.
const HALF_LIFE: Duration = Duration::from_secs(30);

/// A second of throttling ranks with a megabyte of cold reads.
const BYTES_PER_THROTTLED_US: f64 = 1.0;

/// A listed client gives way only to one that uses this many times more, so that equals do not
/// take turns.
const INCUMBENCY: f64 = 2.0;

/// The quota that held a client back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThrottleKind {
    Produce,
    Fetch,
    Request,
    Cold,
}

impl ThrottleKind {
    pub const ALL: [ThrottleKind; 4] =
        [ThrottleKind::Produce, ThrottleKind::Fetch, ThrottleKind::Request, ThrottleKind::Cold];

    pub fn name(self) -> &'static str {
        ["produce", "fetch", "request", "cold"][self as usize]
    }
}

/// Counts for one user and client id. It takes no lock.
#[derive(Clone, Debug, Default)]
pub struct ClientMeter(Arc<Unsettled>);

#[derive(Debug, Default)]
struct Unsettled {
    cold_bytes: AtomicU64,
    throttle_us: [AtomicU64; ThrottleKind::ALL.len()],
}

impl ClientMeter {
    pub fn add_cold_bytes(&self, bytes: u64) {
        self.0.cold_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn add_throttle(&self, kind: ThrottleKind, time: Duration) {
        self.0.throttle_us[kind as usize].fetch_add(time.as_micros() as u64, Relaxed);
    }

    fn take(&self) -> ClientTotals {
        ClientTotals {
            cold_bytes: self.0.cold_bytes.swap(0, Relaxed),
            throttle_us: self.0.throttle_us.each_ref().map(|it| it.swap(0, Relaxed)),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClientTotals {
    pub cold_bytes: u64,
    pub throttle_us: [u64; ThrottleKind::ALL.len()],
}

impl ClientTotals {
    pub fn throttle(&self, kind: ThrottleKind) -> Duration {
        Duration::from_micros(self.throttle_us[kind as usize])
    }

    fn add(&mut self, more: ClientTotals) {
        self.cold_bytes = self.cold_bytes.wrapping_add(more.cold_bytes);
        for (sum, more) in self.throttle_us.iter_mut().zip(more.throttle_us) {
            *sum = sum.wrapping_add(more);
        }
    }

    fn weight(&self) -> f64 {
        let throttle_us: f64 = self.throttle_us.iter().map(|&it| it as f64).sum();
        self.cold_bytes as f64 + throttle_us * BYTES_PER_THROTTLED_US
    }
}

/// A user and a client id, as labels.
type Name = (String, String);

/// See the module.
#[derive(Default)]
pub struct ClientMeters {
    /// Locked only for a few instructions.
    arrivals: Mutex<Arrivals>,
    table: Mutex<Table>,
}

/// The meters handed out since the last settling.
#[derive(Default)]
struct Arrivals {
    meters: Vec<(Name, ClientMeter)>,
    /// How many entries the last settling left.
    settled_count: usize,
    is_claimed: bool,
}

#[derive(Default)]
struct Table {
    /// The listed clients, and those whose meter is held.
    entries: HashMap<Name, Entry>,
    others: ClientTotals,
    settled_at: Option<Instant>,
}

#[derive(Default)]
struct Entry {
    meters: Vec<ClientMeter>,
    /// Since it was listed. `None` while it is not.
    listed: Option<ClientTotals>,
    recent_use: f64,
}

impl ClientMeters {
    /// A new meter, to be kept. Whoever calls this must also see to [`Self::claim_settling`].
    pub fn of(&self, user: &str, client_id: &str) -> ClientMeter {
        let (name, meter) = ((label(user), label(client_id)), ClientMeter::default());
        lock(&self.arrivals).meters.push((name, meter.clone()));
        meter
    }

    /// Whether so many meters are new that the caller must have [`Self::settle`] run.
    pub fn claim_settling(&self) -> bool {
        let mut arrivals = lock(&self.arrivals);
        arrivals.meters.len() >= arrivals.settled_count.max(MAX_LISTED)
            && !std::mem::replace(&mut arrivals.is_claimed, true)
    }

    /// It visits every meter, so it is not for shards.
    pub fn settle(&self) {
        drop(self.settled(Instant::now()));
    }

    /// The listed clients in order of name, and all the others together.
    pub fn totals(&self, now: Instant) -> (Vec<(Name, ClientTotals)>, ClientTotals) {
        let table = self.settled(now);
        let listed = table.entries.iter().filter_map(|(name, it)| Some((name, it.listed?)));
        let mut listed: Vec<_> = listed.map(|(name, totals)| (name.clone(), totals)).collect();
        let others = table.others;
        drop(table);
        listed.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        (listed, others)
    }

    fn settled(&self, now: Instant) -> MutexGuard<'_, Table> {
        let mut table = lock(&self.table);
        let arrived = std::mem::take(&mut lock(&self.arrivals).meters);
        for (name, meter) in arrived {
            table.entries.entry(name).or_default().meters.push(meter);
        }
        table.settle(now);
        let mut arrivals = lock(&self.arrivals);
        (arrivals.settled_count, arrivals.is_claimed) = (table.entries.len(), false);
        table
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Table {
    fn settle(&mut self, now: Instant) {
        let passed = self.settled_at.replace(now).map_or(Duration::ZERO, |at| now - at);
        let decay = 0.5_f64.powf(passed.div_duration_f64(HALF_LIFE));
        let mut ranked = Vec::with_capacity(self.entries.len());
        for entry in self.entries.values_mut() {
            let mut used = ClientTotals::default();
            entry.meters.retain_mut(|meter| {
                // Asked first, since a holder may add to it until it lets go.
                let is_held = Arc::get_mut(&mut meter.0).is_none();
                used.add(meter.take());
                is_held
            });
            entry.recent_use = entry.recent_use * decay + used.weight();
            match entry.listed {
                Some(_) => ranked.push((entry.recent_use * INCUMBENCY, entry, used)),
                None if entry.recent_use > 0.0 => ranked.push((entry.recent_use, entry, used)),
                None => {}
            }
        }
        if ranked.len() > MAX_LISTED {
            ranked.select_nth_unstable_by(MAX_LISTED, |a, b| b.0.total_cmp(&a.0));
        }
        for (rank, (_, entry, used)) in ranked.into_iter().enumerate() {
            if rank < MAX_LISTED {
                entry.listed.get_or_insert_default().add(used);
            } else {
                entry.listed = None;
                self.others.add(used);
            }
        }
        self.entries.retain(|_, entry| entry.listed.is_some() || !entry.meters.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cold_bytes(meters: &ClientMeters, now: Instant, client_id: &str) -> Option<u64> {
        let (listed, _) = meters.totals(now);
        assert!(listed.len() <= MAX_LISTED);
        listed.iter().find(|((_, id), _)| id == client_id).map(|(_, it)| it.cold_bytes)
    }

    #[test]
    fn endless_names_take_bounded_room_and_do_not_hide_a_heavy_reader() {
        let meters = ClientMeters::default();
        for number in 0..10_000 {
            meters.of("", &number.to_string()).add_cold_bytes(10);
            if number == 5_000 {
                meters.of("", "heavy").add_cold_bytes(1 << 40);
            }
            if meters.claim_settling() {
                assert!(!meters.claim_settling());
                meters.settle();
            }
            assert!(lock(&meters.table).entries.len() <= MAX_LISTED);
            assert!(lock(&meters.arrivals).meters.len() < MAX_LISTED);
        }
        assert_eq!(cold_bytes(&meters, Instant::now(), "heavy"), Some(1 << 40));
        assert!(meters.totals(Instant::now()).1.cold_bytes > 0);
    }

    #[test]
    fn idle_clients_make_room_even_while_they_hold_their_meters() {
        let (meters, start) = (ClientMeters::default(), Instant::now());
        let held: Vec<_> = (0..MAX_LISTED).map(|it| meters.of("", &it.to_string())).collect();
        held.iter().for_each(|meter| meter.add_cold_bytes(1 << 30));
        let late = meters.of("", "late");
        late.add_cold_bytes(1000);
        assert_eq!(cold_bytes(&meters, start, "late"), None);

        late.add_cold_bytes(500);
        let later = start + Duration::from_secs(3600);
        assert_eq!(cold_bytes(&meters, later, "late"), Some(500));
        assert_eq!(meters.totals(later).1.cold_bytes, 1000);
    }

    #[test]
    fn meters_are_handed_out_during_a_scrape() {
        let meters = ClientMeters::default();
        let scrape = meters.settled(Instant::now());
        (0..1000).for_each(|_| meters.of("", "app").add_cold_bytes(3));
        assert!(meters.claim_settling());
        drop(scrape);
        assert_eq!(cold_bytes(&meters, Instant::now(), "app"), Some(3000));
    }

    #[test]
    fn connections_of_one_client_share_a_series() {
        let meters = ClientMeters::default();
        for _ in 0..2 {
            meters.of("ann", "app").add_throttle(ThrottleKind::Cold, Duration::from_millis(3));
        }
        let _silent = meters.of("bob", "app");
        let (listed, others) = meters.totals(Instant::now());
        let [(_, totals)] = listed[..] else { panic!("{listed:?}") };
        let throttled = ThrottleKind::ALL.map(|kind| totals.throttle(kind).as_millis());
        assert_eq!((throttled, others), ([0, 0, 0, 6], ClientTotals::default()));
    }
}
