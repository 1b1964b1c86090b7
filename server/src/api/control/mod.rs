//! The requests that steer the cluster. Any broker takes them, and asks the controller.

mod elect;
mod errand;
mod quorum;
mod reassign;
mod unregister;

pub use elect::{elect, refuse_elect};
pub use quorum::{describe_quorum, refuse_describe_quorum};
pub use reassign::{list_moves, reassign, refuse_list_moves, refuse_reassign};
pub use unregister::{refuse_unregister, unregister};
