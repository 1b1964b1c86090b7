//! How every stored metadata value becomes bytes: a version byte, then JSON.
//!
//! A later release adds a command as a new variant, and a field with `#[serde(default)]`, and still
//! reads what is stored today. An unknown version, variant or field is an error and is never
//! skipped, because a node that ignored part of the log would drift from the others. So what is new
//! waits for a [feature level](crate::FeatureLevel).

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: u8 = 1;

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![VERSION];
    serde_json::to_writer(&mut bytes, value)?;
    Ok(bytes)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let problem = match bytes {
        [VERSION, json @ ..] => match serde_json::from_slice(json) {
            Ok(value) => return Ok(value),
            Err(error) => format!("a record is damaged or from a newer release: {error}"),
        },
        [version, ..] => {
            format!("a record has format version {version}, and this release reads {VERSION}")
        }
        [] => "a record is empty".to_owned(),
    };
    Err(io::Error::new(io::ErrorKind::InvalidData, problem))
}
