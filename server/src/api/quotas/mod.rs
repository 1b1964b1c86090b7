//! AlterClientQuotas and DescribeClientQuotas.

mod alter;
mod describe;
mod entity;

pub use alter::alter;
pub use describe::describe;
