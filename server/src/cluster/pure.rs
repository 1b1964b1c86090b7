//! The state machines with no quorum or clock, for the simulation.

pub use super::command::{Command, Decision};
pub use super::controller::{Controller, Note, Plan, Policy, Timing};

use super::command::Outcome;
use super::image::Image;

/// False if a decision or a change of settings was refused.
pub fn apply(image: &mut Image, command: Command) -> bool {
    !matches!(image.apply(command), Outcome::Configs(results) if results.iter().any(Result::is_err))
}
