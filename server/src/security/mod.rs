//! Who a client is, and what it may do.

pub mod acl;
pub mod auth;
