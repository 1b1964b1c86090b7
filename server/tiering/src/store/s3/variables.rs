//! The `AWS_*` variables, made fit for a request. No error quotes a value.

use std::ffi::OsString;

use base64::prelude::{BASE64_STANDARD, Engine};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};

use super::http::explain;
use crate::store::error::StoreError;

/// Several, escaped, fit in the 64 KiB of a request's target.
const MAX_VALUE_BYTES: usize = 4 << 10;
pub const MAX_TOKEN_BYTES: usize = 20 << 10;

pub struct Variable {
    pub name: String,
    pub value: String,
    key: Key,
}

pub struct Variables(Vec<Variable>);

/// Drops what editors, shells and secret stores leave round a value. The error calls it `name`.
pub fn clean<'a>(name: &str, text: &'a str, max_bytes: usize) -> Result<&'a str, StoreError> {
    let text = text.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
    if text.contains(char::is_control) {
        let why = format!("{name} has a control character, such as a line break, inside it");
        return Err(StoreError::other(why));
    }
    if text.len() > max_bytes {
        return Err(StoreError::other(format!("{name} is longer than {max_bytes} bytes")));
    }
    Ok(text)
}

impl Variables {
    /// A blank one counts as unset, as in Amazon's own tools.
    pub fn read(
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Variables, StoreError> {
        let mut variables = Vec::new();
        for (name, value) in environment {
            let Some(name) = name.to_str().filter(|it| it.starts_with("AWS_")) else { continue };
            let key = match name.to_ascii_lowercase().parse() {
                // The HTTP client is ours, and the bucket is the settings'.
                Err(_) | Ok(Key::Client(_) | Key::Bucket) => continue,
                Ok(key) => key,
            };
            let unusable = |why| StoreError::other(format!("{name} {why}"));
            let max_bytes = if key == Key::Token { MAX_TOKEN_BYTES } else { MAX_VALUE_BYTES };
            let value = value.to_str().ok_or_else(|| unusable("is not UTF-8"))?;
            let value = clean(name, value, max_bytes)?;
            // object_store's error would quote a byte of the key.
            if name == "AWS_SSE_CUSTOMER_KEY_BASE64" && BASE64_STANDARD.decode(value).is_err() {
                return Err(unusable("is not base64"));
            }
            if !value.is_empty() {
                variables.push(Variable { name: name.to_owned(), value: value.to_owned(), key });
            }
        }
        Ok(Variables(variables))
    }

    pub fn get(&self, key: Key) -> Option<&Variable> {
        self.0.iter().rfind(|it| it.key == key)
    }

    pub fn is_on(&self, key: Key) -> bool {
        let is_off = |value: &str| matches!(value, "0" | "false" | "off" | "no" | "n");
        self.get(key).is_some_and(|it| !is_off(&it.value.to_ascii_lowercase()))
    }

    /// Builds a client from the variables, and then what `finish` sets.
    pub fn build(
        &self,
        finish: impl Fn(AmazonS3Builder) -> AmazonS3Builder,
    ) -> Result<AmazonS3, StoreError> {
        let without = |name: &str| {
            let others = self.0.iter().filter(|it| it.name != name);
            let set =
                |builder: AmazonS3Builder, it: &Variable| builder.with_config(it.key, &it.value);
            finish(others.fold(AmazonS3Builder::new(), set)).build()
        };
        without("").map_err(|error| {
            let why = explain(&error);
            // object_store does not say which it was.
            match self.0.iter().find(|it| without(&it.name).is_ok()) {
                Some(culprit) => {
                    StoreError::other(format!("{} is not usable: {why}", culprit.name))
                }
                None => why,
            }
        })
    }
}
