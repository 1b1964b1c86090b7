//! Places in a partition as people name them, and the offsets that they stand for.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use chrono::DateTime;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest};
use tailrace_runtime::now_ms;

use super::layout::{GLANCE, Layout, Partition, nest};
use super::refusal::check;
use super::session::{Session, To};
use crate::units;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

pub const POSITIONS: &str = "A POSITION is start, end, an offset (1500), a count before the end (-10), \
    a time ago (2h), a time (2026-01-31T08:00:00Z), or milliseconds since 1970 (@1769846400000).";

pub type Offsets = BTreeMap<Partition, i64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    End,
    Offset(i64),
    BeforeEnd(i64),
    /// The first record at or after this many milliseconds since the Unix epoch, or else the end.
    Time(i64),
}

impl std::str::FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Position, &'static str> {
        let number = |it: &str| it.parse::<i64>().ok().filter(|it| *it >= 0);
        let ago = || {
            let time = text.strip_prefix('-').unwrap_or(text);
            let time = units::parse_time(time).ok().filter(|_| time.ends_with(char::is_alphabetic));
            Some(now_ms().saturating_sub(time?.as_millis().try_into().ok()?))
        };
        let date = || DateTime::parse_from_rfc3339(text).ok().map(|it| it.timestamp_millis());
        let time = || text.strip_prefix('@').and_then(number).or_else(ago).or_else(date);
        match text {
            "start" | "earliest" | "beginning" => Ok(Position::Start),
            "end" | "latest" => Ok(Position::End),
            _ => number(text)
                .map(Position::Offset)
                .or_else(|| text.strip_prefix('-').and_then(number).map(Position::BeforeEnd))
                .or_else(|| time().map(|ms| Position::Time(ms.max(0))))
                .ok_or(POSITIONS),
        }
    }
}

impl Position {
    /// Offsets from each partition's start to its end. An offset past the end is an error.
    pub fn resolve(
        self,
        session: &mut Session,
        partitions: &[Partition],
        read_committed: bool,
    ) -> Result<Offsets> {
        let mut at = |timestamp| list(session, partitions, timestamp, read_committed);
        // The end comes first, so that no record falls between it and a search that finds nothing.
        let (ends, mut offsets) = match self {
            Position::Start => return at(EARLIEST),
            Position::End => return at(LATEST),
            Position::Time(ms) => (at(LATEST)?, at(ms)?),
            Position::Offset(_) | Position::BeforeEnd(_) => (at(LATEST)?, at(EARLIEST)?),
        };
        for (partition, offset) in &mut offsets {
            let end = ends[partition];
            *offset = match self {
                Position::Offset(wanted) => {
                    ensure!(
                        wanted <= end,
                        "offset {wanted} is past the end of {partition}, which is {end}"
                    );
                    if wanted < *offset {
                        session.warn(&format!("{partition} starts at {offset}, after {wanted}"));
                    }
                    wanted.max(*offset)
                }
                Position::BeforeEnd(count) => (end - count).max(*offset),
                _ if *offset < 0 => end,
                _ => *offset,
            };
        }
        Ok(offsets)
    }
}

/// An offset for every one of `partitions`.
pub fn list(
    session: &mut Session,
    partitions: &[Partition],
    timestamp: i64,
    read_committed: bool,
) -> Result<Offsets> {
    let mut found = Offsets::new();
    session.retry(|it| fill(it, partitions, timestamp, read_committed, &mut found))?;
    Ok(found)
}

/// The offsets that can be had soon. It complains if that is not all of them.
pub fn glance(session: &mut Session, partitions: &[Partition], timestamp: i64) -> Offsets {
    let mut found = Offsets::new();
    let outcome =
        session.retry_within(GLANCE, |it| fill(it, partitions, timestamp, false, &mut found));
    session.tolerate(outcome.context("some offsets are missing"));
    found
}

fn fill(
    session: &mut Session,
    partitions: &[Partition],
    timestamp: i64,
    read_committed: bool,
    found: &mut Offsets,
) -> Result<()> {
    let (layout, mut failure) = (Layout::around(session, partitions)?, Ok(()));
    let missing = partitions.iter().filter(|it| !found.contains_key(it));
    for (leader, led) in layout.by_leader(missing, &mut failure) {
        let partition = |it: &Partition| {
            ListOffsetsPartition::default().with_partition_index(it.index).with_timestamp(timestamp)
        };
        let topic = |name, all| ListOffsetsTopic::default().with_name(name).with_partitions(all);
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_isolation_level(read_committed.into())
            .with_timeout_ms(session.timeout_ms())
            .with_topics(nest(&led, partition, topic));
        let response = session.call(To::Broker(leader), &request).map_err(|it| failure = Err(it));
        for topic in response.into_iter().flat_map(|it| it.topics) {
            for answer in &topic.partitions {
                let partition = Partition::new(&topic.name, answer.partition_index);
                match check(answer.error_code) {
                    Ok(()) if led.contains(&partition) => {
                        _ = found.insert(partition, answer.offset)
                    }
                    Ok(()) => {}
                    Err(error) => failure = Err(error.context(partition)),
                }
            }
        }
    }
    failure?;
    ensure!(partitions.iter().all(|it| found.contains_key(it)), "a broker left out a partition");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_position_is_read() {
        for (text, expected) in [
            ("start", Position::Start),
            ("15", Position::Offset(15)),
            ("-15", Position::BeforeEnd(15)),
            ("@15", Position::Time(15)),
            ("1970-01-01T01:00:01+01:00", Position::Time(1000)),
            // A negative time would mean the start or the end to a broker.
            ("1969-12-31T23:59:59.999Z", Position::Time(0)),
            ("9999w", Position::Time(0)),
        ] {
            assert_eq!(text.parse(), Ok(expected), "{text}");
        }
        for text in ["", "1.5", "@-1", "--1", "2026-01-31", "99999999999999999999", "1M"] {
            assert!(text.parse::<Position>().is_err(), "{text}");
        }
    }
}
