//! Every answer in which Tailrace means to differ from Kafka. docs/compatibility.md explains each.

/// In `at`, `kafka` and `tailrace`, `*` stands for any text.
#[derive(Debug)]
pub struct Intended {
    /// Its row in the manual.
    pub name: &'static str,
    pub script: &'static str,
    /// Fields, as `VERSION LABEL.PATH`. Each pattern must match a difference.
    pub at: &'static [&'static str],
    pub kafka: &'static str,
    pub tailrace: &'static str,
}

const fn differs(
    name: &'static str,
    script: &'static str,
    [kafka, tailrace]: [&'static str; 2],
    at: &'static [&'static str],
) -> Intended {
    Intended { name, script, at, kafka, tailrace }
}

pub const ALL: &[Intended] =
    &[differs("absent-apis", "cluster", ["present", "absent"], &["* versions.api_keys[*]"])];
