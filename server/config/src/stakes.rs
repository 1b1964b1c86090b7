//! Tells, from a key's name alone, whether dropping its value could delete or expose data.
//!
//! It judges keys that are unknown too, so it goes by words and not by the registry.

/// Each subject, with the words that mark it. A trailing `*` matches any ending.
#[rustfmt::skip]
const SUBJECTS: &[(&str, &[&str])] = &[
    ("security", &[
        "acl", "acls", "auth*", "cert*", "encrypt*", "everyone", "jaas", "kerberos", "keystore",
        "listener*", "oauth*", "passw*", "principal*", "sasl", "scram", "secret*", "secur*", "ssl",
        "super*", "tls", "truststore",
    ]),
    ("retention", &["cleanup", "compact*", "expir*", "retain*", "retention*"]),
    ("durability", &[
        "durab*", "factor", "flush*", "fsync", "insync", "isr", "replicationfactor", "sync", "unclean",
    ]),
    ("where data is kept", &[
        "bucket", "datadir*", "dir", "director*", "dirs", "logdir*", "quorum", "rack", "roles", "voters",
    ]),
];

/// What the key looks meant for, if a mistake there can cost data.
pub(super) fn subject(key: &str) -> Option<&'static str> {
    let key = key.to_ascii_lowercase();
    let is_in_key = |mark: &&str| {
        key.split(|it: char| !it.is_ascii_alphanumeric()).any(|word| match mark.strip_suffix('*') {
            Some(stem) => word.starts_with(stem),
            None => word == *mark,
        })
    };
    SUBJECTS.iter().find(|(_, marks)| marks.iter().any(is_in_key)).map(|(subject, _)| *subject)
}
