//! Safe decoding of Kafka requests.
//!
//! No frame makes [`decode`] panic or allocate for elements that are not there.

mod apis;
mod error;
mod request;
#[cfg(test)]
mod samples;
mod shape;
#[cfg(test)]
mod tests;
mod text;
mod throttle;
mod walk;

pub use apis::{Request, advertised};
pub use error::WireError;
pub use request::{Checked, check, decode};
pub use throttle::set_throttle_time;
