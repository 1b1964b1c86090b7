//! The commands that speak Kafka's protocol. With `TAILRACE_TEST_BOOTSTRAP`, the tests that take
//! `TestBroker::any` talk to that broker.

mod cli;
mod cluster;
mod groups;
mod health;
mod records;
mod security;
mod settings;
mod topics;
