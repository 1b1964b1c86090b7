//! Kafka's requests, a family to a file: decode, call, encode. The rules live elsewhere.
//!
//! Each API is declared once, by an `impl Api` beside its handler. `served` finds that by the request's key, and
//! `exchange` takes the request through the steps that all have in common.

mod acls;
mod api_versions;
mod client;
mod configs;
mod context;
mod control;
mod credentials;
mod declaration;
mod exchange;
mod fetch;
mod fields;
mod footprint;
mod groups;
mod links;
mod logs;
mod metadata;
mod needs;
mod offsets;
mod permit;
mod produce;
mod producer_id;
mod quotas;
mod replica_dirs;
mod reservation;
mod response;
mod sasl;
mod served;
mod share;
mod threads;
mod topics;
mod transactions;

pub use acls::read_acl;
pub use api_versions::too_new as answer_too_new_api_versions;
pub use client::Client;
pub use context::{Node, ShardContext};
pub use declaration::{Answering, Exchange, Route};
pub use exchange::{decode, try_decode};
pub use produce::{Producing, start as start_produce};
pub use reservation::{MemoryKind, Reservation};
pub use response::{Hangup, Outgoing, Piece};
pub use sasl::SaslExchange;
pub use served::{Arrival, Served};
