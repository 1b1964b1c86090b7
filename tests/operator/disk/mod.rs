//! `tailrace disk`, its metrics and its warning.

mod filling;
mod questions;

use std::net::SocketAddr;
use std::process::Output;

use serde_json::Value;
use tailrace_kit::tailrace;

const MIB: f64 = (1 << 20) as f64;

fn disk(http: SocketAddr, args: &[&str]) -> Output {
    tailrace().args(["disk", "--http", &http.to_string()]).args(args).output().unwrap()
}

/// What the command prints. It is asked again if a loaded machine made a shard late.
fn printed(http: SocketAddr, args: &[&str]) -> String {
    tailrace_kit::eventually("there is a forecast", || {
        let output = disk(http, args);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() || error.contains("answers 503"), "{error}");
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    })
}

fn report(http: SocketAddr, args: &[&str]) -> Value {
    serde_json::from_str(&printed(http, &[args, &["--json"]].concat())).unwrap()
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}
