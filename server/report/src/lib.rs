//! What the broker and the `tailrace` command must agree on: the JSON documents that one serves and the
//! other reads, and the judgement of health that both make. There is no I/O here.
//!
//! This crate is a part of Tailrace. It is not public API, and changes between releases.

#![allow(missing_docs, reason = "it is not public API")]

pub mod disk;
pub mod health;
pub mod link;
pub mod sickness;
pub mod status;
