//! The operator's commands and the status page, through the real `tailrace` binary.

mod admin;
mod deploy;
mod disk;
mod doctor;
mod import;
mod top;
