//! Kafka's wire protocol: safe decoding of requests, the one client, TLS and OAuth.
//!
//! This crate is a part of Tailrace. It is not public API, and changes between releases.

#![allow(missing_docs, reason = "it is not public API")]

pub mod client;
pub mod oauth;
pub mod review;
pub mod tls;
pub mod wire;
