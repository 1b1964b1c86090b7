//! OAuth's two sides: checking the tokens that clients show, and getting one to show.

mod endpoint;
mod key_set;
mod signatures;
mod token_source;
mod validator;

pub(crate) use token_source::TokenSource;
pub use validator::{Grant, Validator};
