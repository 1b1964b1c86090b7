//! The store's settings, and the rules of tiered topics.

use std::collections::BTreeMap;

use super::*;
use crate::keys::{REMOTE_COPY_RATE, REMOTE_FETCH_RATE};
use crate::{Edit, Hidden, Objection, S3Config, StoreConfig, Target};

const ON: &str = "remote.log.storage.system.enable=true\n";
const PLUG_IN: &str = "rsm.config.storage.s3.bucket.name=theirs
rsm.config.key.prefix=a/b/
rsm.config.storage.s3.region=eu-west-1
rsm.config.storage.s3.endpoint.url=http://theirs:9000/
rsm.config.storage.s3.path.style.access.enabled=TRUE
rsm.config.storage.aws.access.key.id=me
rsm.config.storage.aws.secret.access.key=hunter2
";
const TIERED: (&str, &str) = ("remote.storage.enable", "true");

fn with_store() -> Settings {
    load(format!("{ON}tailrace.remote.url=file:///store"))
}

fn setting(values: &[(&str, &str)]) -> Vec<(String, Edit)> {
    values.iter().map(|&(key, value)| (key.to_owned(), Edit::Set(value.to_owned()))).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Objection>, why: &str) {
    let Err(Objection::Invalid(message)) = &outcome else { panic!("{outcome:?}") };
    assert_has(message, why);
}

#[test]
fn plug_in_keys_name_the_store_and_ours_win() {
    let theirs = S3Config {
        bucket: "theirs".into(),
        prefix: "a/b".into(),
        endpoint: Some("http://theirs:9000".into()),
        region: Some("eu-west-1".into()),
        is_path_style: Some(true),
        keys: Some(("me".into(), Hidden("hunter2".into()))),
        asks_instance: false,
    };
    let settings = load(format!("{ON}{PLUG_IN}"));
    assert_eq!(settings.remote().unwrap().store, StoreConfig::S3(theirs.clone()));
    assert_has(&warnings(&settings), "objects that the plug-in wrote there are not read");
    let (listing, described) = (settings.effective(), settings.describe_broker(1, |_| true));
    assert!(!format!("{settings:?} {listing:?} {described:?}").contains("hunter2"));

    let own = "tailrace.remote.url=s3://ours/\ntailrace.remote.endpoint=https://ours";
    let settings = load(format!("{ON}{PLUG_IN}{own}"));
    let endpoint = Some("https://ours".into());
    let ours = S3Config { bucket: "ours".into(), prefix: String::new(), endpoint, ..theirs };
    assert_eq!(settings.remote().unwrap().store, StoreConfig::S3(ours));
    assert_has(&warnings(&settings), "bucket.name is overridden by tailrace.remote.url");
    assert_has(&warnings(&settings), "endpoint.url is overridden by tailrace.remote.endpoint");

    let settings = load(format!("{ON}rsm.config.storage.root=/mnt\nrsm.config.key.prefix=/a/"));
    assert_eq!(settings.remote().unwrap().store, StoreConfig::Directory("/mnt/a".into()));
    assert_eq!(with_store().remote().unwrap().store, StoreConfig::Directory("/store".into()));
}

#[test]
fn store_that_cannot_be_used_leaves_tiering_off_and_the_broker_starting() {
    for (file, why) in [
        (ON.to_owned(), "name a store in tailrace.remote.url"),
        ("tailrace.remote.url=s3://b".to_owned(), "remote.log.storage.system.enable is not true"),
        (format!("{ON}tailrace.remote.url=s3://"), "needs a bucket's name"),
        (format!("{ON}tailrace.remote.url=s3://me:hunter2@b"), "needs a bucket's name"),
        (format!("{ON}tailrace.remote.url=s3://b/a/../c"), "has a prefix with"),
        (format!("{ON}tailrace.remote.url=s3://b/a # ours"), "a comment needs a line"),
        (format!("{ON}{PLUG_IN}tailrace.remote.endpoint=http://me:hunter2@s"), "no credentials"),
        (format!("{ON}{PLUG_IN}rsm.config.storage.s3.endpoint.url=s:9000"), "http or https"),
        (format!("{ON}{PLUG_IN}rsm.config.storage.s3.path.style.access.enabled=1"), "true or"),
        (format!("{ON}{PLUG_IN}rsm.config.storage.aws.access.key.id=${{ID}}"), "placeholders"),
        (format!("{ON}{PLUG_IN}rsm.config.storage.aws.access.key.id="), "secret.access.key needs"),
    ] {
        let settings = load(&file);
        assert_eq!(settings.remote(), None, "{file}");
        assert_has(&warnings(&settings), why);
        assert!(!warnings(&settings).contains("hunter2"));
    }
}

#[test]
fn keys_from_elsewhere_are_answered_with_ours() {
    for (key, answer) in [
        ("log.remote.storage.manager.class.name", "tailrace.remote.url"),
        ("remote.log.storage.manager.class.name", "tailrace.remote.url"),
        ("log.remote.storage.enable", "remote.log.storage.system.enable"),
        ("s3.bucket.name", "tailrace.remote.url"),
        ("s3.endpoint.url", "tailrace.remote.endpoint"),
        ("rsm.config.encryption.key.pairs", "does not encrypt"),
        ("rsm.config.compression.enabled", "does not compress"),
        ("rsm.config.chunk.size", "has no effect"),
    ] {
        assert_has(&warnings(&load(format!("{key}=true"))), answer);
    }
}

#[test]
fn throttles_are_live_and_a_missing_one_is_pointed_out() {
    let copy = "remote.log.manager.copy.max.bytes.per.second";
    let fetch = "remote.log.manager.fetch.max.bytes.per.second";
    assert_has(&warnings(&with_store()), &format!("no throttle in {copy}"));
    let settings = load(format!("{ON}tailrace.remote.url=s3://b\n{copy}=5"));
    assert_eq!(settings.findings().len(), 1);
    assert_has(&warnings(&settings), &format!("no throttle in {fetch}"));
    assert_eq!(
        (settings.throttle(REMOTE_COPY_RATE), settings.throttle(REMOTE_FETCH_RATE)),
        (Some(5), None)
    );
    let edits = setting(&[(copy, "6"), (fetch, "7")]);
    let values = settings.alter(Target::Cluster, BTreeMap::new(), &edits).unwrap().values;
    let settings = settings.with_dynamic(&values, &BTreeMap::new());
    assert_eq!(
        (settings.throttle(REMOTE_COPY_RATE), settings.throttle(REMOTE_FETCH_RATE)),
        (Some(6), Some(7))
    );
}

#[test]
fn local_limits_and_the_roll_time_follow_only_on_a_tiered_topic() {
    let limits = |values: &[(&str, &str)]| {
        let topic = load("log.retention.ms=280000\nlog.retention.bytes=9").topic(&pairs(values));
        (
            topic.log.retention.map(|it| it.as_millis()),
            topic.log.retention_bytes,
            topic.log.segment_span.as_millis(),
        )
    };
    let (ms, bytes) = (("local.retention.ms", "28000"), ("local.retention.bytes", "4"));
    assert_eq!(limits(&[TIERED]), (Some(280_000), Some(9), 20_000));
    assert_eq!(limits(&[TIERED, ms, bytes]), (Some(28_000), Some(4), 2_000));
    assert_eq!(limits(&[ms, bytes]), (Some(280_000), Some(9), 20_000));
    let edits = setting(&[("retention.ms", "1"), ms]);
    let remarks = load("").alter(Target::Topic, BTreeMap::new(), &edits).unwrap().remarks;
    assert_eq!(remarks, ["local.retention.ms has no effect: remote.storage.enable is not true"]);
}

#[test]
fn tiered_topic_is_never_compacted_and_keeps_no_more_on_disk_than_in_all() {
    let frozen = ("remote.log.copy.disable", "true");
    let change =
        |values: &[_]| with_store().alter(Target::Topic, pairs(&[TIERED]), &setting(values));
    for (values, why) in [
        (&[("cleanup.policy", "delete,compact")][..], "a compacted topic cannot be tiered"),
        (&[("retention.ms", "5"), ("local.retention.ms", "6")], "above retention.ms of 5"),
        (&[("retention.bytes", "5"), ("local.retention.bytes", "-1")], "above retention.bytes"),
        (&[frozen, ("local.retention.bytes", "5")], "must be -2 or equal"),
    ] {
        assert_refused(change(values), why);
    }
    change(&[("retention.ms", "-1"), ("local.retention.ms", "6")]).unwrap();
    change(&[frozen, ("retention.ms", "5"), ("local.retention.ms", "5")]).unwrap();
    assert!(load("log.cleanup.policy=compact").topic(&pairs(&[TIERED])).log.compaction.is_none());
}

#[test]
fn tiering_needs_a_store_to_start_and_consent_to_stop() {
    let (settings, tiered) = (load(ON), pairs::<BTreeMap<_, _>>(&[TIERED]));
    let created = settings.alter(Target::Topic, BTreeMap::new(), &setting(&[TIERED]));
    assert_refused(created, "tailrace.remote.url");
    settings.replace(Target::Topic, &tiered, &setting(&[TIERED, ("retention.ms", "5")])).unwrap();

    let why = "needs remote.log.delete.on.disable=true";
    assert_refused(settings.replace(Target::Topic, &tiered, &[]), why);
    for off in [Edit::Delete, Edit::Set("false".to_owned())] {
        let mut edits = vec![(TIERED.0.to_owned(), off)];
        assert_refused(settings.alter(Target::Topic, tiered.clone(), &edits), why);
        edits.extend(setting(&[("remote.log.delete.on.disable", "true")]));
        let values = settings.alter(Target::Topic, tiered.clone(), &edits).unwrap().values;
        assert!(!settings.topic(&values).is_tiered);
    }
}

#[test]
fn local_limits_bind_the_log_only_while_it_uploads_and_total_ones_only_with_delete() {
    let limits = |more: (&str, &str)| {
        let values = [TIERED, ("retention.ms", "9"), ("local.retention.ms", "4"), more];
        let topic = load("").topic(&pairs(&values));
        (topic.log.awaits_upload, topic.log.retention, topic.retention_ms)
    };
    assert_eq!(limits(("cleanup.policy", "delete")), (true, millis(4), Some(9)));
    assert_eq!(limits(("cleanup.policy", "")), (true, millis(4), None));
    assert_eq!(limits(("remote.log.copy.disable", "true")), (false, millis(9), Some(9)));
}
