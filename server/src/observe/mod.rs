//! What a broker shows of itself.
//!
//! The request path counts in `meters`, and `status` knows which parts are running. `forecast` says
//! when the disks fill, and `http` serves all of it. This module reads logs, replicas and
//! coordinators, so none of those may import it.

mod forecast;
#[cfg(feature = "http")]
pub mod http;
mod label;
mod meters;
mod status;

pub use meters::{ClientMeter, Meters, RequestKind, Stages, ThrottleKind, Timings};
pub use status::Status;
