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

pub const ALL: &[Intended] = &[
    differs("absent-apis", "cluster", ["present", "absent"], &["* versions.api_keys[*]"]),
    differs("older-versions", "cluster", ["*", "*"], &["* versions.api_keys[2].max_version", "* versions.api_keys[8].max_version", "* versions.api_keys[9].max_version", "* versions.api_keys[18].max_version", "* versions.api_keys[35].max_version", "* versions.api_keys[42].max_version"]),
    differs("no-features", "cluster", ["present", "absent"], &["* versions.finalized_features[*]", "* versions.supported_features[*]"]),
    differs("no-features", "cluster", ["*", "-1"], &["* versions.finalized_features_epoch"]),
    differs("created-at-once", "cluster", ["*", "*"], &["* auto-create.topics[new].error_code", "* auto-create.topics[new].topic_id", "* auto-create.topics[new].partitions[0]"]),
    differs("refusal-message", "producing", ["None", "<text>"], &["*.partition_responses[0].error_message"]),
    differs("refusal-log-start", "producing", ["0", "-1"], &["*.partition_responses[0].log_start_offset"]),
    differs("undecodable-batch", "producing", ["-1", "87"], &["* undecodable.*.error_code"]),
    differs("duplicate-time", "producing", ["<time>", "-1"], &["* again.*.log_append_time_ms"]),
    differs("unknown-partition-aborts", "reading", ["[]", "None"], &["* all.*.partitions[9].aborted_transactions", "* missing topic.*.aborted_transactions"]),
    differs("whole-batches", "reading", ["*", "*"], &["* limit inside a batch.*.records"]),
    differs("session-per-connection", "sessions", ["*", "*"], &["* reconnected.error_code", "* reconnected.session_id", "* reconnected.responses[]"]),
];
