//! The tagged fields of a partition by which a Fetch carries compaction's progress and its floor.
//!
//! Each is a row of offsets, and is left out if all are 0, as for a log that was never compacted.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use tailrace_engine::Offset;
use tailrace_metadata::replica::{Compacted, Floor};

/// Far above any that Kafka has given out.
pub const TAG: i32 = 10_000;

type Tags = BTreeMap<i32, Bytes>;

pub fn of_compacted(Compacted { to, wanted, dropped_below }: Compacted) -> Tags {
    encode([to, wanted, dropped_below]).map(|value| (TAG, value)).into_iter().collect()
}

pub fn compacted(tags: &Tags) -> Compacted {
    let [to, wanted, dropped_below] = decode(tags);
    Compacted { to, wanted, dropped_below }
}

/// The value for [`TAG`] in a response.
pub fn of_floor(Floor { kept_from, dropped_below, wanted }: Floor) -> Option<Bytes> {
    encode([kept_from, dropped_below, wanted])
}

pub fn floor(tags: &Tags) -> Floor {
    let [kept_from, dropped_below, wanted] = decode(tags);
    Floor { kept_from, dropped_below, wanted }
}

fn encode<const N: usize>(offsets: [Offset; N]) -> Option<Bytes> {
    (offsets != [Offset(0); N]).then(|| offsets.iter().flat_map(|it| it.0.to_be_bytes()).collect())
}

/// What is missing is 0, and what follows is for a later release.
fn decode<const N: usize>(tags: &Tags) -> [Offset; N] {
    let mut rest = tags.get(&TAG).map_or(&[][..], |value| value);
    std::array::from_fn(|_| Offset(rest.try_get_i64().unwrap_or(0).max(0)))
}
