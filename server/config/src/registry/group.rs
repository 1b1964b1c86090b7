//! Settings that share a subject and a status.

use crate::setting::{Setting, Status};

pub(crate) struct Group {
    /// The heading in the manual.
    pub title: &'static str,
    pub status: Status,
    pub settings: &'static [Setting],
}
