//! Parsers for the values of options.

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;

pub fn count(min: u64, max: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(min..=max)
}

pub fn seconds(text: &str) -> Result<f64> {
    let seconds = text.parse()?;
    ensure!((0.01..=86_400.0).contains(&seconds), "expected from 0.01 to 86400 seconds");
    Ok(seconds)
}

pub fn setting(text: &str) -> Result<String> {
    key_value(text).map(|_| text.to_owned())
}

pub fn key_value(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
