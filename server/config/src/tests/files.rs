use std::path::Path;

use proptest::prelude::*;

use super::*;

const PLAIN: &str = "# caf\u{e9}\nnum.partitions=3\nbroker.rack=Z\u{fc}rich\nlog.dirs=/data\n";

#[test]
fn every_encoding_and_line_ending_gives_the_same_settings() {
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let marked = format!("\u{feff}{PLAIN}");
    let files: [Vec<u8>; 8] = [
        PLAIN.replace('\n', "\r\n").into(),
        PLAIN.replace('\n', "\r").into(),
        PLAIN.replace('\n', " \t\u{a0}\n  ").replace('=', " : ").into(),
        PLAIN.trim_end().into(),
        [b"# caf\xe9 \xff\n", PLAIN.as_bytes()].concat(),
        marked.clone().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
    ];
    let expected = load(PLAIN);
    assert_eq!(expected.broker().rack.as_deref(), Some("Z\u{fc}rich"));
    for file in files {
        let settings = load(&file);
        assert_eq!(settings.effective(), expected.effective(), "{file:?}");
        assert_eq!(warnings(&settings), "");
    }
}

#[test]
fn bytes_that_are_not_utf8_are_never_guessed_at() {
    let text = errors(b"# caf\xe9\nnode.id=1\nssl.key.password=hunter\xe92\n");
    assert_eq!(text.lines().count(), 1, "{text}");
    assert_has(&text, "server.properties:3: this holds bytes that are not UTF-8");
    assert!(!text.contains("hunter"), "{text}");

    let unmarked: Vec<u8> = PLAIN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_has(&errors(unmarked), "save it as UTF-8");

    let env = pairs(&[("KAFKA_SSL_KEY_PASSWORD", "hunter\u{fffd}2")]);
    let refusal = Settings::load(&Inputs { env, ..Inputs::default() }).unwrap_err();
    assert_has(&refusal.to_string(), "$KAFKA_SSL_KEY_PASSWORD: this holds bytes");
}

#[test]
fn continuations_and_escapes_are_read_and_comments_are_not() {
    let settings = load(
        "# C:\\users\\me \\\nnum.partitions 1\\  \r\n    2\n! note\nbroker.rack=a\\:\\u00e9\\ud83d\\ude00\\\\\nnode.id=7\\",
    );
    assert_eq!(settings.broker().num_partitions, 12);
    assert_eq!(settings.broker().rack.as_deref(), Some("a:\u{e9}\u{1f600}\\"));
    assert_eq!(settings.broker().node_id, 7);
}

#[test]
fn every_bad_value_is_reported_with_file_and_line() {
    let text = errors(
        "broker.rack=a\\\n  b\r\nnum.partitions=0\n\nlog.retention.hours=1w\nlog.dirs=C:\\users\n\
         delete.topic.enable=yes\nlog.segment.bytes=4294967296\ntailrace.cores=3-1\n",
    );
    assert_eq!(text.lines().count(), 6, "{text}");
    assert_has(&text, "server.properties:3: num.partitions must be a whole number from 1 to");
    assert_has(&text, "server.properties:5: log.retention.hours must be");
    assert_has(&text, "server.properties:6: \\u must start");
    assert_has(&text, "server.properties:7: delete.topic.enable must be true or false, not `yes`");
    assert_has(&text, "server.properties:8: log.segment.bytes must be");
    assert_has(&text, "server.properties:9: tailrace.cores must be a list of CPUs");
}

#[test]
fn shell_syntax_in_a_value_is_explained_and_never_becomes_a_path() {
    assert_has(&errors("num.partitions=3 # enough"), "a comment needs a line of its own");
    assert_has(&errors("log.dirs=\"/data\""), "quotes are part of the value");
    assert_has(&errors("log.dirs=${env:DATA}"), "needs env in config.providers");
}

#[test]
fn unknown_key_is_a_warning_with_the_nearest_real_name() {
    for (key, answer) in [
        ("log.segment.ms", "log.roll.ms"),
        ("segment.ms", "use log.roll.ms"),
        ("max.message.bytes", "use message.max.bytes"),
        ("num.partitons", "num.partitions"),
        ("KAFKA_NUM_PARTITIONS", "num.partitions"),
        ("tailrace.core", "tailrace.cores"),
    ] {
        let text = warnings(&load(format!("\n{key}=5")));
        assert_has(&text, "server.properties:2: ");
        assert!(text.contains(key) && text.trim_end().ends_with(answer), "{text}");
    }
}

#[test]
fn zookeeper_and_jvm_keys_load_with_the_reason_they_do_nothing() {
    let settings = load("broker.id=0\nzookeeper.connect=zk:2181\nnum.io.threads=8\nport=9093");
    let text = warnings(&settings);
    assert_eq!(settings.broker().node_id, 0);
    assert_has(&text, ":2: zookeeper.connect has no effect: there is no ZooKeeper");
    assert_has(&text, ":3: num.io.threads has no effect: it tunes the Java broker");
    assert_has(&text, ":4: port has no effect: Kafka removed it; use listeners");
}

#[test]
fn last_of_a_repeated_key_wins_with_a_warning() {
    let settings = load("num.partitions=2\nnum.partitions=3");
    assert_eq!(settings.broker().num_partitions, 3);
    assert_has(&warnings(&settings), ":1: num.partitions is set again at");
}

#[test]
fn what_is_not_a_settings_file_is_one_error_that_names_it() {
    let dir = tempfile::tempdir().unwrap();
    for path in [dir.path().join("missing"), dir.path().to_owned()] {
        let inputs = Inputs { file: Some(path.clone()), ..Inputs::default() };
        let text = Settings::load(&inputs).unwrap_err().to_string();
        assert_has(&text, &format!("{}: cannot read", path.display()));
    }
    assert_has(&errors(b"PK\x03\x04\0\0"), "not a text file");
    assert_has(&errors("word\n".repeat(3000)), "at most 2000 entries");
    assert_has(&errors("#".repeat(5 << 20)), "at most 4 MiB");
}

#[test]
fn effective_settings_load_back_unchanged() {
    let settings = load(
        "log.retention.hours=2\nbroker.id=4\nlog.dir=/a\\\\b\nlog.roll.hours=1\n\
         tailrace.http.listener=127.0.0.1:1",
    );
    let lines = settings.effective();
    for line in ["log.retention.ms=7200000", "node.id=4", "log.dirs=/a\\\\b", "num.partitions=1"] {
        assert!(lines.iter().any(|l| l == line), "{line} is not in {lines:?}");
    }
    let again = load(lines.join("\n"));
    assert_eq!(format!("{:?}", again.broker()), format!("{:?}", settings.broker()));
    assert_eq!(again.topic(&pairs(&[])), settings.topic(&pairs(&[])));
}

/// The files are other people's, so they are read only where `TAILRACE_SHARED_DATA` names them.
#[test]
fn real_files_load_unless_they_ask_for_security() {
    let Some(data) = std::env::var_os("TAILRACE_SHARED_DATA") else {
        return eprintln!("skipped: TAILRACE_SHARED_DATA is not set");
    };
    let read = |name| std::fs::read(Path::new(&data).join("properties").join(name)).unwrap();
    for (name, node_id) in [("kafka-2.8-zookeeper.properties", 0), ("kafka-4.2.properties", 1)] {
        let settings = load(read(name));
        assert_eq!(settings.broker().node_id, node_id);
        assert!(!warnings(&settings).contains("unknown"), "{}", warnings(&settings));
    }
    assert_has(&errors(read("mtls-jks.properties")), "names SSL, which is not in listeners");
    assert_has(&errors(read("sasl-acl.properties")), "SASL_PLAINTEXT has no PLAIN users");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_load_or_fail_with_one_line_for_each_error(
        noise in prop::collection::vec(any::<u8>(), 0..12),
        key in "(listeners|advertised.listeners|controller.quorum.voters|tailrace.cores|listener.name.)?",
        value in r"([\\:=,@\[\]u0-9 \n-]|PLAINTEXT://|\PC){0,12}",
    ) {
        if let Err(error) = load_with([format!("{key}={value}").as_bytes(), &noise].concat(), Inputs::default()) {
            prop_assert_eq!(error.to_string().lines().count(), error.errors().len());
        }
    }
}
