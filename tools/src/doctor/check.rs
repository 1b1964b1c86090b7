//! One finding, and the report of them all.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;

use crate::output::plain;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// The broker runs, but slower or less safely than it could.
    Warn,
    /// The broker would not start, or would not keep records.
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    /// The data directory that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dir: Option<String>,
    pub detail: String,
    /// Everything but `Ok` has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Check {
    pub fn ok(name: &'static str, detail: impl Display) -> Check {
        Check { name, status: Status::Ok, dir: None, detail: detail.to_string(), fix: None }
    }

    pub fn warn(name: &'static str, detail: impl Display, fix: impl Display) -> Check {
        Check { status: Status::Warn, fix: Some(fix.to_string()), ..Check::ok(name, detail) }
    }

    pub fn fail(name: &'static str, detail: impl Display, fix: impl Display) -> Check {
        Check { status: Status::Fail, ..Check::warn(name, detail, fix) }
    }

    pub fn about(self, dir: &Path) -> Check {
        Check { dir: Some(dir.display().to_string()), ..self }
    }
}

pub fn write_report(mut out: impl Write, checks: &[Check]) -> io::Result<()> {
    let width = checks.iter().map(|it| it.name.len()).max().unwrap_or(0);
    let mut heading = None;
    for Check { name, status, dir, detail, fix } in checks {
        if let Some(dir) = dir
            && heading.replace(dir) != Some(dir)
        {
            writeln!(out, "\n{}", plain(dir))?;
        }
        let status = match status {
            Status::Ok => "ok",
            Status::Warn => "WARN",
            Status::Fail => "FAIL",
        };
        writeln!(out, "{status:4}  {name:width$}  {}", plain(detail))?;
        if let Some(fix) = fix {
            writeln!(out, "{:4}  {:width$}  fix: {}", "", "", plain(fix))?;
        }
    }
    let [passed, warned, failed] = [Status::Ok, Status::Warn, Status::Fail]
        .map(|status| checks.iter().filter(|it| it.status == status).count());
    writeln!(out, "\n{passed} passed, {warned} warned, {failed} failed")
}
