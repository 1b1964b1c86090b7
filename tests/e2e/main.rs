//! End-to-end tests, in one binary so that it is linked once.
//!
//! The expected answers are Apache Kafka's. To check that, run `tests/kafka/start DIR` and set
//! `TAILRACE_TEST_BOOTSTRAP` to the address that it prints: every test that needs no special
//! broker then talks to Kafka.

mod acls;
mod admin;
mod api_versions;
mod bad_batches;
mod bad_clients;
mod cluster;
mod cold;
mod compression;
mod configs;
mod containers;
mod control;
mod crash;
mod crossings;
mod defaults;
mod dialer;
mod differential;
mod embedding;
mod fast_paths;
mod fetch;
mod fetch_limits;
mod fetch_sessions;
mod formats;
mod groups;
mod health;
mod idempotence;
mod journal;
mod leader_epochs;
mod link;
mod list_offsets;
mod log_verify;
mod memory;
mod metadata;
mod metrics;
mod oauth;
mod produce;
mod quotas;
mod request_metrics;
mod sasl;
mod share;
mod sick;
mod start_up;
mod storage;
mod tiering;
mod tls;
mod topics;
mod transactions;
mod upgrading;
mod waiting;
