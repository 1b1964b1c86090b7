//! Makes a record of a line.

use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use serde_json::Value;
use tailrace_runtime::now_ms;

use crate::content;

type Header = (String, Option<Vec<u8>>);

pub struct Record {
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<Header>,
}

impl Record {
    /// At least what it takes in a batch.
    pub fn size_bytes(&self) -> usize {
        let size = |it: &Option<Vec<u8>>| it.as_ref().map_or(0, Vec::len);
        let headers = self.headers.iter().map(|(name, value)| 10 + name.len() + size(value));
        36 + size(&self.key) + size(&self.value) + headers.sum::<usize>()
    }
}

#[derive(clap::Args)]
pub struct Syntax {
    /// The key of every record
    #[arg(short, long)]
    key: Option<String>,
    /// Each line is a key, this text, and a value. \t is a tab
    #[arg(short = 'K', long, value_name = "TEXT", conflicts_with = "key", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// A header for every record
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = header)]
    header: Vec<Header>,
    /// Write an empty value as null, which deletes its key from a compacted topic
    #[arg(short = 'Z', long)]
    tombstones: bool,
    /// Each line is an object as `consume --json` prints it
    #[arg(long, conflicts_with_all = ["key", "key_separator", "tombstones"])]
    from_json: bool,
}

fn header(text: &str) -> Result<Header, &'static str> {
    let (name, value) = text.split_once('=').ok_or("it must be NAME=VALUE")?;
    Ok((name.to_owned(), Some(value.into())))
}

impl Syntax {
    /// `None` for a blank line, where that cannot be a record.
    pub fn parse(&self, line: &[u8]) -> Result<Option<Record>> {
        let is_blank = || line.trim_ascii_start().is_empty();
        if self.from_json && is_blank() {
            return Ok(None);
        }
        let (key, value) = match self.key_separator.as_deref() {
            Some(text) => {
                let separator = if text == r"\t" { b"\t" } else { text.as_bytes() };
                let at = line.windows(separator.len()).position(|it| it == separator);
                if at.is_none() && is_blank() {
                    return Ok(None);
                }
                let at = at.with_context(|| format!("it has no `{text}` after a key"))?;
                (Some(&line[..at]), &line[at + separator.len()..])
            }
            None => (self.key.as_deref().map(str::as_bytes), line),
        };
        let mut record = Record {
            timestamp_ms: now_ms(),
            key: key.map(Vec::from),
            value: None,
            headers: self.header.clone(),
        };
        if self.from_json {
            read_json(line, &mut record)?;
        } else if !(self.tombstones && value.is_empty()) {
            record.value = Some(value.into());
        }
        Ok(Some(record))
    }
}

fn read_json(line: &[u8], record: &mut Record) -> Result<()> {
    let fields: serde_json::Map<String, Value> =
        serde_json::from_slice(line).context("it is not a JSON object")?;
    // A value that was left out by mistake must not delete a key.
    ensure!(fields.contains_key("value"), "it has no `value`");
    for (name, field) in &fields {
        match name.as_str() {
            "key" => record.key = content::from_json(field).context("key")?,
            "value" => record.value = content::from_json(field).context("value")?,
            "timestamp" => {
                record.timestamp_ms = field.as_i64().context("timestamp must be milliseconds")?
            }
            "headers" => {
                for header in field.as_array().context("headers must be a list")? {
                    let name = header["key"].as_str().context("a header's key must be text")?;
                    let value = content::from_json(&header["value"]).context("header")?;
                    record.headers.push((name.into(), value));
                }
            }
            "topic" | "partition" | "offset" => {}
            _ => bail!("a record has no field `{name}`"),
        }
    }
    Ok(())
}
