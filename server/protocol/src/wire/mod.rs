//! Decodes Kafka's requests, within limits that the generated decoders lack.
//!
//! No frame makes [`Frame::decode`] panic, or allocate for more than its caller has agreed to.

mod bounded;
mod error;
mod frame;
mod limits;
mod requests;
#[cfg(test)]
mod samples;
#[cfg(test)]
mod tests;
mod throttle;

pub use bounded::Claim;
pub use error::WireError;
pub use frame::{Frame, decode};
pub use requests::Request;
pub use throttle::ThrottleField;
