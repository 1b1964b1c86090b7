//! The rules on virtual time, the record format, and the runner on a log that misbehaves.

mod rules;
mod running;
