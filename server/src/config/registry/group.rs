//! Settings that share a subject and a status.

use crate::config::setting::{Setting, Status};

pub(in crate::config) struct Group {
    /// The heading in the manual.
    pub title: &'static str,
    pub status: Status,
    pub settings: &'static [Setting],
}
