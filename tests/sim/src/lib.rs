//! Seeded histories of a topic, on the production replica, controller and metadata. Logs, the remote
//! store, the network, the clock and the quorum are models. `audit` says what must hold.
//!
//! About half of the histories have transactions. Each log keeps them in the engine's own producer state,
//! which judges batches and markers, and finds the aborts and the last stable offset. The coordinator is a
//! model, and so are the engine's cleaner, recovery and repair, which need files.
//!
//! An operator may give up a hole. No aborted record may be read even then. But a transaction whose marker
//! was in the hole may have its records hidden, or stay open on some replica until the operator aborts it.
//!
//! The fault budget: let m be the lowest `min.insync.replicas` that any broker has in a history. A broker
//! is damaged from when it loses records until it is in their partition's ISR again. At most m - 1 are
//! damaged at once. One broker's clock may be wrong. Records may be spoiled on any number of disks, and only such a
//! fault, or the removal of a replica, may take a record's last sound copy. Every other fault is unlimited. Histories with unclean elections have no budget, and
//! promise only that replicas converge and that consumers notice what they lost.
//!
//! `TAILRACE_SEEDS=N` runs N histories. One that fails prints its seed and its events. The script
//! `mutants` shows that bugs in the production code fail them.

#![cfg(test)]

mod audit;
mod broker;
mod consumer;
mod content;
mod coordinator;
mod faults;
mod log;
mod network;
mod patch;
mod quorum;
mod read_committed;
mod records;
mod repair;
mod replica;
mod scripts;
mod seeds;
mod setup;
mod store;
mod transactions;
mod world;
