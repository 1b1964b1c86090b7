//! AlterClientQuotas and DescribeClientQuotas.

mod alter;
mod describe;
mod entity;
