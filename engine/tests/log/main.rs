//! Tests of logs and their journals, on the faulty disk and on a real one.

mod appending;
mod compaction;
mod damage;
mod damage_cases;
mod full_disk;
mod healing;
mod journal;
mod mixed_copies;
mod moved_offsets;
mod public_api;
mod reading;
mod replica;
mod retention;
mod rig;
mod scrubbing;
mod simulation;
mod synced_damage;
mod transactions;
