//! Where a read's bytes come from: the plan that says so, the memory tail, and the cold lane.

mod lane;
mod plan;
mod recent;
mod tail;

pub use lane::ColdLane;
pub use plan::{Bounds, ReadPlan, ReadRequest, Source, Staged, Visibility};
pub use recent::Recent;
pub use tail::{Tail, TailCache};
