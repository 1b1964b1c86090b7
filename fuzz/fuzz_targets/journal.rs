//! No journal, whatever its checksums cover, may make the reader or a replay panic or hide damage.

#![no_main]

#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../../engine/tests/log/journal/forgery.rs"]
mod forgery;
#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../../engine/tests/log/journal/layout.rs"]
mod layout;
#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../../engine/tests/log/rig.rs"]
mod rig;
#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../../engine/tests/log/journal/shard.rs"]
mod shard;

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(forgery::replay_forged(input)));
