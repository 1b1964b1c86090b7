//! Seeded histories of one partition, on the production controller, image, leadership and divergence
//! rules. Logs, the network and the quorum are models. `ledger` says what must hold.
//!
//! The fault budget: let m be the lowest `min.insync.replicas` that any broker has in a history. A broker
//! is damaged from when it loses records until it is in the ISR again. At most m - 1 are damaged at
//! once. Every other fault is unlimited. Histories with unclean elections have no budget, and promise
//! only that replicas converge and that consumers notice what they lost.
//!
//! `TAILRACE_SEEDS=N` runs N histories. One that fails prints its seed and its events.

mod broker;
mod consumer;
mod faults;
mod ledger;
mod log;
mod network;
mod quorum;
mod scripts;
mod seeds;
mod setup;
mod world;
