//! `tailrace import`, on copies of directories that Kafka 4.4 wrote. [`rig`] says what they hold.

mod contents;
mod interruption;
mod refusals;
mod rig;
mod settings;
mod unclean;
