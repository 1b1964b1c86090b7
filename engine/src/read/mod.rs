//! Where a read's bytes come from: the plan that says so, and the memory tail.

mod plan;
mod tail;

pub use plan::{Bounds, ReadPlan, ReadRequest, Source, Visibility};
pub use tail::{Tail, TailCache};
