//! The parts that name a quota's entity in requests.

use kafka_protocol::ResponseError;
use tailrace_metadata::Refusal;

pub const USER: &str = "user";
pub const CLIENT_ID: &str = "client-id";
/// Kafka limits the rate of connections by it. No such quota can be set here.
pub const IP: &str = "ip";

pub fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, message)
}
