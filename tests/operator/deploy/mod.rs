//! The files in `deploy/`, held against the real command. `deploy/check` checks their syntax.

mod promql;
mod queries;
mod settings;

use std::path::{Path, PathBuf};

use serde_json::Value;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(name)
}

fn read(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}

/// Each document of a YAML file.
fn documents(name: &str) -> Vec<Value> {
    read(name).split("\n---\n").map(|it| serde_norway::from_str(it).unwrap()).collect()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
