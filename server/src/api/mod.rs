//! Kafka's requests, a family to a file: decode, call, encode. The rules live elsewhere.

mod acls;
mod api_versions;
mod client;
mod configs;
mod context;
mod control;
mod credentials;
mod denied;
mod dispatch;
mod fetch;
mod fields;
mod groups;
mod logs;
mod metadata;
mod needs;
mod offsets;
mod pace;
mod permit;
mod produce;
mod producer_id;
mod quotas;
mod replica_dirs;
mod response;
mod sasl;

mod topics;
mod transactions;

pub use api_versions::too_new as answer_too_new_api_versions;
pub use client::Client;
pub use context::{Node, ShardContext};
pub use dispatch::answer;
pub use produce::{Producing, start_pipelined as start_produce};
pub use response::{Hangup, Outgoing, Piece};
pub use sasl::SaslExchange;
