//! Every answer in which Tailrace means to differ from Kafka. docs/reference/compatibility.md explains each.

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
    differs(
        "older-versions",
        "cluster",
        ["*", "*"],
        &[
            "* versions.api_keys[2].max_version",
            "* versions.api_keys[8].max_version",
            "* versions.api_keys[9].max_version",
            "* versions.api_keys[18].max_version",
            "* versions.api_keys[27].max_version",
            "* versions.api_keys[28].max_version",
            "* versions.api_keys[35].max_version",
            "* versions.api_keys[42].max_version",
        ],
    ),
    differs(
        "own-features",
        "cluster",
        ["present", "absent"],
        &["* versions.finalized_features[*]", "* versions.supported_features[*]"],
    ),
    differs(
        "own-features",
        "cluster",
        ["*", "*"],
        &[
            "* versions.finalized_features_epoch",
            "* versions.*_features[tailrace.level]",
            "v3 versions.supported_features[transaction.version]",
            "v4 versions.supported_features[transaction.version].min_version",
        ],
    ),
    differs(
        "created-at-once",
        "cluster",
        ["*", "*"],
        &[
            "* auto-create.topics[new].error_code",
            "* auto-create.topics[new].topic_id",
            "* auto-create.topics[new].partitions[0]",
        ],
    ),
    differs(
        "refusal-message",
        "producing",
        ["None", "<text>"],
        &[
            "* bad checksum.*.error_message",
            "* base offset.*.error_message",
            "* control.*.error_message",
            "* cut short.*.error_message",
            "* empty.*.error_message",
            "* false count.*.error_message",
            "* too large.*.error_message",
            "* two batches.*.error_message",
            "* undecodable.*.error_message",
        ],
    ),
    differs(
        "refusal-log-start",
        "producing",
        ["0", "-1"],
        &[
            "* base offset.*.log_start_offset",
            "* control.*.log_start_offset",
            "* false count.*.log_start_offset",
            "* future.*.log_start_offset",
            "* keyless.*.log_start_offset",
            "* undecodable.*.log_start_offset",
            "* gap*.*.log_start_offset",
            "* new epoch midway*.*.log_start_offset",
            "* old epoch*.*.log_start_offset",
        ],
    ),
    differs("refusal-message", "reassignments", ["None", "<text>"], &["* cancel*.error_message"]),
    differs("lone-voter", "members", ["present", "absent"], &["* quorum.nodes[0].listeners[*]"]),
    differs(
        "voter-directory",
        "members",
        ["00000000-*", "*"],
        &["* quorum.*.replica_directory_id"],
    ),
    differs("undecodable-batch", "producing", ["-1", "87"], &["* undecodable.*.error_code"]),
    differs("duplicate-time", "producing", ["<time>", "-1"], &["* again.*.log_append_time_ms"]),
    differs(
        "unknown-partition-aborts",
        "reading",
        ["[]", "None"],
        &["* all.*.partitions[9].aborted_transactions", "* missing topic.*.aborted_transactions"],
    ),
    differs("whole-batches", "reading", ["*", "*"], &["* limit inside a batch.*.records"]),
    differs(
        "session-per-connection",
        "sessions",
        ["*", "*"],
        &["* reconnected.error_code", "* reconnected.session_id", "* reconnected.responses[]"],
    ),
    differs("refusal-message", "partitions", ["None", "<text>"], &["* missing.*.error_message"]),
    differs(
        "refusal-message",
        "topic_settings",
        ["\"\"", "<text>"],
        &["* describe missing.*.error_message"],
    ),
    differs(
        "refusal-message",
        "coordinators",
        ["\"\"", "<text>"],
        &["* find bad share.*.error_message"],
    ),
    differs(
        "success-message",
        "coordinators",
        ["<text>", "\"\""],
        &["* find.error_message", "* find nameless.error_message"],
    ),
    differs(
        "roll-time",
        "topic_settings",
        ["\"604800000\"", "\"43200000\""],
        &["*.configs[segment.ms].value"],
    ),
    differs(
        "min-isr-source",
        "topic_settings",
        ["3", "5"],
        &["*[min.insync.replicas].config_source", "*[min.insync.replicas].synonyms[0].source"],
    ),
    differs(
        "min-isr-source",
        "topic_settings",
        ["present", "absent"],
        &["*[min.insync.replicas].synonyms[1]"],
    ),
    differs(
        "more-keys",
        "broker_settings",
        ["absent", "present"],
        &["* keys.results[1].configs[*]"],
    ),
    differs(
        "more-keys",
        "topic_settings",
        ["absent", "present"],
        &["*.configs[tailrace.durability]"],
    ),
    differs(
        "read-only-keys",
        "broker_settings",
        ["false", "true"],
        &[
            "* keys.*[listeners].read_only",
            "* keys.*[listener.security.protocol.map].read_only",
            "* keys.*[log.cleaner.backoff.ms].read_only",
            "* keys.*[log.cleaner.dedupe.buffer.size].read_only",
            "* keys.*[max.connections*].read_only",
            "* keys.*[producer.id.expiration.ms].read_only",
            "* keys.*[sasl.*].read_only",
            "* *[ssl.*].read_only",
        ],
    ),
    differs("unknown-broker-key", "broker_settings", ["0", "40"], &["* unknown key.*.error_code"]),
    differs(
        "unknown-broker-key",
        "broker_settings",
        ["None", "<text>"],
        &["* unknown key.*.error_message"],
    ),
    differs("no-effect", "broker_settings", ["None", "<text>"], &["* no effect.*.error_message"]),
    differs("no-effect", "topic_settings", ["None", "<text>"], &["* no effect.*.error_message"]),
    differs(
        "cold-quota",
        "client_quotas",
        ["*", "*"],
        &["* cold.*.error_code", "* cold.*.error_message"],
    ),
    differs(
        "other-quotas",
        "client_quotas",
        ["*", "*"],
        &[
            "* ip.*.error_code",
            "* ip.*.error_message",
            "* mutations.*.error_code",
            "* mutations.*.error_message",
        ],
    ),
    differs("refusal-message", "with_authorizer", ["*", "<text>"], &["* with 0.*error_message"]),
    differs(
        "unknown-partition-aborts",
        "with_authorizer",
        ["[]", "None"],
        &["*.aborted_transactions"],
    ),
    differs("hidden-id", "with_authorizer", ["29", "100"], &["* by id with 0"]),
    differs(
        "bare-refusal",
        "with_authorizer",
        ["<text>", "None"],
        &["* DescribeProducers with 0.*.error_message"],
    ),
    differs(
        "denied-twice",
        "with_authorizer",
        ["53", "29"],
        &["* Produce in transaction with 0.*.error_code"],
    ),
    differs(
        "refusal-log-start",
        "transaction_writes",
        ["0", "-1"],
        &["* first is midway.*.log_start_offset", "* outside.*.log_start_offset"],
    ),
    differs(
        "bare-refusal",
        "transaction_writes",
        ["<text>", "None"],
        &["* not added.*.error_message"],
    ),
    differs(
        "bare-refusal",
        "transaction_reads",
        ["<text>", "None"],
        &["* producers of missing.*.error_message"],
    ),
    differs(
        "stale-init",
        "transaction_beginnings",
        ["*", "\"Err(ProducerFenced), then Ongoing in 1\""],
        &["* init when Ongoing at -1", "* init when Ongoing at +1"],
    ),
    differs(
        "forgotten-init",
        "transaction_beginnings",
        ["*", "*"],
        &["* forgotten again.error_code", "* forgotten again.producer_*"],
    ),
];
