//! The requests that read and change settings.

mod alter;
mod describe;
mod resource;
