//! No damage to a log's files may make recovery panic, cut synced bytes, or serve what was not written.

#![no_main]

#[path = "../../engine/tests/log/damage.rs"]
mod damage;
#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../../engine/tests/log/rig.rs"]
mod rig;

libfuzzer_sys::fuzz_target!(|edits: &[u8]| damage::recover_from(edits));
