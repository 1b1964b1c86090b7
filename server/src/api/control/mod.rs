//! The requests that steer the cluster. Any broker takes them, and asks the controller.

mod call;
mod elect;
mod features;
mod quorum;
mod reassign;
mod unregister;
