//! A record in JSON. Its key, its value and each header is null, text, or `{"base64": ...}` for other bytes.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tailrace_engine::Record;

pub fn record_json(record: &Record<'_>) -> Value {
    let headers = record
        .headers()
        .map(|(key, value)| json!({ "key": to_json(Some(key)), "value": to_json(value) }));
    json!({
        "offset": record.offset.0,
        "timestamp": record.timestamp,
        "key": to_json(record.key),
        "value": to_json(record.value),
        "headers": headers.collect::<Value>(),
    })
}

fn to_json(bytes: Option<&[u8]>) -> Value {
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
