//! A key, a value or a header in JSON: null, text, or `{"base64": ...}` for other bytes.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

pub fn to_json(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => json!({ "base64": BASE64_STANDARD.encode(bytes) }),
    })
}

pub fn from_json(value: &Value) -> Result<Option<Vec<u8>>> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.clone().into())),
        other => {
            let text =
                other["base64"].as_str().context(r#"it must be null, text or {"base64": text}"#)?;
            Ok(Some(BASE64_STANDARD.decode(text)?))
        }
    }
}
