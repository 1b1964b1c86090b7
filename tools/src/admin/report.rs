//! One result in two forms. Tables are made from the JSON, so that they cannot disagree.

use std::io::{self, Write};

use serde_json::Value;

use crate::output::{Table, plain, write_json};
use crate::units;

#[derive(Clone, Copy)]
pub struct Report {
    pub is_json: bool,
}

impl Report {
    /// Objects with the same keys. With none, people get `if_empty` on stderr.
    pub fn rows(self, rows: &[Value], if_empty: &str) -> anyhow::Result<()> {
        if rows.is_empty() && !self.is_json {
            let _ = writeln!(io::stderr(), "{}", plain(if_empty));
        }
        self.either(&rows, &table(rows))
    }

    /// An object: its plain fields one on a line, and then each list of objects as a table.
    pub fn object(self, object: &Value) -> anyhow::Result<()> {
        let (mut fields, mut tables) = (Table::new(&[]), Vec::new());
        for (key, value) in object.as_object().into_iter().flatten() {
            match value.as_array() {
                Some(rows) if rows.first().is_some_and(Value::is_object) => {
                    tables.push(String::new());
                    tables.extend(table(rows));
                }
                _ => fields.row([heading(key), cell(key, value)]),
            }
        }
        self.either(object, &[&fields.lines()[1..], &tables].concat())
    }

    pub fn either(self, json: &impl serde::Serialize, lines: &[String]) -> anyhow::Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        if self.is_json {
            write_json(&mut out, json)?;
        } else {
            lines.iter().try_for_each(|line| writeln!(out, "{}", plain(line)))?;
        }
        Ok(out.flush()?)
    }
}

pub fn table(rows: &[Value]) -> Vec<String> {
    let Some(first) = rows.first().and_then(Value::as_object) else { return Vec::new() };
    let headings = Vec::from_iter(first.keys().map(|key| heading(key)));
    let mut table = Table::new(&Vec::from_iter(headings.iter().map(String::as_str)));
    for row in rows {
        table.row(first.keys().map(|key| cell(key, &row[key])));
    }
    table.lines()
}

fn heading(key: &str) -> String {
    key.trim_end_matches("_bytes").trim_end_matches("_ms").replace('_', "-").to_uppercase()
}

fn cell(key: &str, value: &Value) -> String {
    let text = match (value, value.as_f64()) {
        (_, Some(count)) if key.ends_with("_bytes") => units::bytes(count),
        (_, Some(ms)) if key.ends_with("_ms") => units::time(ms / 1e3),
        (Value::Null, _) => String::new(),
        (Value::Bool(it), _) => if *it { "yes" } else { "no" }.into(),
        (Value::String(text), _) => text.clone(),
        (Value::Array(items), _) => Vec::from_iter(items.iter().map(|it| cell(key, it))).join(","),
        (other, _) => other.to_string(),
    };
    if text.is_empty() { "-".into() } else { text }
}
