//! AlterClientQuotas and DescribeClientQuotas.

mod alter;
mod describe;

// The parts that name an entity.
const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
/// Kafka limits the rate of connections by it. No such quota can be set here.
const IP: &str = "ip";
