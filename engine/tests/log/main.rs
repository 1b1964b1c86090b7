//! Tests of one log, on the faulty disk and on a real one.

mod appending;
mod damage;
mod damage_cases;
mod public_api;
mod reading;
mod replica;
mod rig;
mod simulation;
