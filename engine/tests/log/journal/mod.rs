//! Tests of several logs that share journals.

mod damage;
mod engine;
mod forgery;
mod forgery_cases;
mod layout;
mod life;
mod marker;
mod model;
mod running;
mod shard;
mod simulation;
mod syncs;
mod worker;
