//! The recent past, in bounded room: five minutes by the second, and twelve hours by the minute.

use std::collections::VecDeque;
use std::time::Duration;

use tailrace_report::status::{ColdReader, Point, Shard};

use super::reading::Reading;

const SECONDS_KEPT: usize = 300;
const MINUTES_KEPT: usize = 720;
const MINUTE: Duration = Duration::from_secs(60);

/// A cold reader's rate is taken over this many seconds, so that one which reads in bursts stays
/// on the list between them.
const COLD_WINDOW: usize = 5;
const MAX_COLD_READERS: usize = 20;

#[derive(Clone, Copy)]
pub enum Span {
    Minutes,
    Hours,
}

pub struct History {
    latest: Reading,
    /// Those before it, the oldest first.
    earlier: VecDeque<Reading>,
    minute_began: Reading,
    seconds: VecDeque<Point>,
    minutes: VecDeque<Point>,
}

impl History {
    pub fn new(first: Reading) -> History {
        let (earlier, seconds, minutes) = Default::default();
        History { minute_began: first.clone(), latest: first, earlier, seconds, minutes }
    }

    pub fn add(&mut self, reading: Reading) {
        push(&mut self.seconds, reading.point_since(&self.latest), SECONDS_KEPT);
        if reading.at.duration_since(self.minute_began.at) >= MINUTE {
            push(&mut self.minutes, reading.point_since(&self.minute_began), MINUTES_KEPT);
            self.minute_began = reading.clone();
        }
        push(&mut self.earlier, std::mem::replace(&mut self.latest, reading), COLD_WINDOW);
    }

    pub fn latest(&self) -> Option<&Point> {
        self.seconds.back()
    }

    pub fn points(&self, span: Span) -> Vec<Point> {
        let points = match span {
            Span::Minutes => &self.seconds,
            Span::Hours => &self.minutes,
        };
        points.iter().cloned().collect()
    }

    pub fn shards(&self) -> Vec<Shard> {
        self.latest.shards_since(self.earlier.back().unwrap_or(&self.latest))
    }

    pub fn cold_readers(&self) -> Vec<ColdReader> {
        let oldest = self.earlier.front().unwrap_or(&self.latest);
        let mut readers = self.latest.cold_readers_since(oldest);
        readers.truncate(MAX_COLD_READERS);
        readers
    }
}

fn push<T>(queue: &mut VecDeque<T>, item: T, most: usize) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use tailrace_report::status::{Client, Traffic};

    use super::super::reading::ShardReading;
    use super::*;
    use crate::observe::meters::ClientTotals;

    fn reading(start: Instant, second: u64, cold: &[(&str, u64)]) -> Reading {
        let client = |&(id, cold_bytes): &(&str, u64)| {
            let name = Client { user: String::new(), client_id: id.into() };
            (Some(name), ClientTotals { cold_bytes, ..Default::default() })
        };
        let bytes = Traffic { appended: 1000 * second, ..Default::default() };
        let busy = Duration::from_millis(250 * second);
        Reading {
            at: start + Duration::from_secs(second),
            wall_ms: 1000 * second,
            shards: vec![ShardReading { busy, bytes, ..Default::default() }; 2],
            produce: Default::default(),
            consumer_fetch: Default::default(),
            follower_fetch: Default::default(),
            clients: cold.iter().map(client).collect(),
        }
    }

    fn rates(history: &History) -> Vec<(String, u64)> {
        let rate = |it: ColdReader| (it.client.unwrap().client_id, it.bytes_per_second);
        history.cold_readers().into_iter().map(rate).collect()
    }

    #[test]
    fn day_of_readings_leaves_five_minutes_and_twelve_hours() {
        let start = Instant::now();
        let mut history = History::new(reading(start, 0, &[]));
        (1..=86_400).for_each(|second| history.add(reading(start, second, &[])));
        for (span, count, first_second) in
            [(Span::Minutes, 300, 86_101), (Span::Hours, 720, 43_260)]
        {
            let points = history.points(span);
            assert_eq!((points.len(), points[0].at_ms), (count, first_second * 1000));
            assert!(points.iter().all(|it| it.bytes_per_second.appended == 2000));
        }
        assert_eq!(Vec::from_iter(history.shards().iter().map(|it| it.busy)), [0.25, 0.25]);
    }

    #[test]
    fn cold_reader_is_named_at_once_and_its_minute_remembers_it() {
        let start = Instant::now();
        let mut history = History::new(reading(start, 0, &[("idle", 1 << 40)]));
        let cold = [("idle", 1 << 40), ("a light one", 50), ("replay", 5000)];
        history.add(reading(start, 1, &cold));
        assert_eq!(rates(&history), [("replay".into(), 5000), ("a light one".into(), 50)]);
        (2..=5).for_each(|second| history.add(reading(start, second, &cold)));
        assert_eq!(rates(&history)[0], ("replay".into(), 1000));

        (6..=60).for_each(|second| history.add(reading(start, second, &cold)));
        assert_eq!(rates(&history), []);
        let heaviest = history.points(Span::Hours).remove(0).heaviest_cold_reader;
        assert_eq!(heaviest.unwrap().client_id, "replay");
    }

    #[test]
    fn client_whose_total_started_again_is_still_named() {
        let start = Instant::now();
        let mut history = History::new(reading(start, 0, &[("replay", 9000)]));
        history.add(reading(start, 1, &[("replay", 70)]));
        assert_eq!(rates(&history), [("replay".into(), 70)]);
    }
}
