//! SASL: PLAIN, SCRAM and OAUTHBEARER, and the order of a connection's exchanges. It has no sockets.
//!
//! A client is told the same of an unknown user as of a wrong password, after the same work.

mod bearer;
mod credential;
mod denial;
mod first_users;
mod plain;
mod scram;
mod session;
#[cfg(test)]
mod tests;

pub use credential::from_salted_password;
pub use first_users::{create_first_users, first_credentials};
pub use session::{Failure, ScramUser, Session};
