//! Who may do what, by the rules of Kafka's `StandardAuthorizer`.
//!
//! `rules` decides, from values alone. `access` binds it to one caller and logs the denials. `filter`
//! selects ACLs for the admin APIs. What each API needs is in its declaration.

mod access;
mod filter;
mod hosts;
mod rules;
#[cfg(test)]
mod tests;

pub use access::{Access, Authorizer};
pub use filter::{Filter, NameMatch};
pub use hosts::range as host_range;
pub use rules::{CLUSTER_NAME, Resource};
