//! `produce` and `consume`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest, TransactionalId,
};
use serde_json::{Value, json};
use tailrace_kit::{Backend, TestBroker, Topic, batches, eventually, outcome, requests};

use super::cli::{Cli, Running, numbers, sorted, with_topic};

#[test]
fn every_codec_is_stored_compressed_and_read_back() {
    let (broker, cli, topic) = with_topic("");
    for (codec, start) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().zip(0..) {
        cli.feed(&format!("produce {topic} -z {codec}"), numbers(start * 100..start * 100 + 100));
    }
    assert_eq!(cli.ok(&format!("consume {topic} -e")), numbers(0..500));
    let (mut client, name) = (broker.client(), requests::name(&topic));
    let topic = Topic { id: client.describe(&name).unwrap().topic_id, name };
    let stored = client.fetch(&topic, 0, 0).unwrap();
    let codecs = batches::whole(&stored).into_iter().map(|it| it.header().compression().unwrap());
    assert_eq!(Vec::from_iter(codecs), batches::CODECS);
}

#[test]
fn keys_headers_and_binary_values_survive_a_copy_through_json() {
    let (_broker, cli, topic) = with_topic("-p 7");
    cli.feed(&format!("produce {topic} -K : -H a=b -Z"), b"abc:\xff\x00\nabc:\nabc:x:y");
    let printed = cli.ok(&format!("consume {topic} -e --json"));
    let records = printed.lines().map(|it| serde_json::from_str::<Value>(it).unwrap());
    let values = Value::from_iter(records.map(|it| it["value"].clone()));
    assert_eq!(values, json!([{ "base64": "/wA=" }, null, "x:y"]));
    let last = cli.ok(&format!("consume {topic} -e -o -1 -f %p,%o,%k,%s,%h"));
    assert_eq!(last, format!("{},2,abc,x:y,a=b", 479_470_107 % 7));

    cli.ok(&format!("topic create {topic}-copy -p 7"));
    eventually("the copy exists", || cli.ok("topic list").find(&format!("{topic}-copy")));
    cli.feed(&format!("produce {topic}-copy --from-json"), &printed);
    assert_eq!(cli.ok(&format!("consume {topic}-copy -e --json")).replace("-copy", ""), printed);
}

#[test]
fn reading_starts_and_stops_at_offsets_and_times() {
    let (_broker, cli, topic) = with_topic("");
    let hours_ago = |hours: i64| batches::now_ms() - hours * 3_600_000;
    let lines = (0..6).map(|it| {
        format!("{}\n", json!({ "value": it.to_string(), "timestamp": hours_ago(6 - it) }))
    });
    cli.feed(&format!("produce {topic} --from-json"), String::from_iter(lines));
    for (flags, expected) in [
        ("-o 2 -e", 2..6),
        ("-o 1 --until 3", 1..3),
        ("-o -2 -n 1", 4..5),
        ("-o end -e", 0..0),
        ("-o 270m --until 90m", 2..5),
        ("-o 1m -e", 0..0),
        ("-o 2001-01-01T00:00:00Z -e", 0..6),
    ] {
        assert_eq!(cli.ok(&format!("consume {topic} {flags}")), numbers(expected), "{flags}");
    }
    cli.fails(&format!("consume {topic} -o 7"), "past the end");
    cli.fails(&format!("consume {topic} -p 1"), "has no partition 1");
    cli.fails(&format!("consume {topic} -f %z"), "`%z` is none of");
}

#[test]
fn batches_shrink_to_the_topics_limit_and_a_failure_says_what_was_stored() {
    let (_broker, cli, topic) = with_topic("-c max.message.bytes=2KiB");
    cli.feed(&format!("produce {topic}"), numbers(0..1000));
    let too_large = format!("1000\n{}\n1001\n", "x".repeat(3000));
    cli.start(&format!("produce {topic}"), too_large).fails("all before line 2, and 0 later");
    cli.start(&format!("produce {topic} -K :"), "a:1001\nb\nc:0\n").fails("line 2: it has no `:`");
    cli.start(&format!("produce {topic} --from-json"), r#"{"key":"a"}"#).fails("no `value`");
    cli.fails("produce absent", "topic absent does not exist");
    assert_eq!(cli.ok(&format!("consume {topic} -e")), numbers(0..1002));
}

#[test]
fn input_larger_than_the_buffers_arrives_once() {
    let (_broker, cli, topic) = with_topic("-p 3");
    cli.feed(&format!("produce {topic}"), numbers(0..200_000));
    assert!(sorted(&cli.ok(&format!("consume {topic} -e"))) == numbers(0..200_000));
}

#[test]
fn line_is_sent_while_the_input_is_open_and_a_closed_pipe_ends_the_reader_quietly() {
    let (_broker, cli, topic) = with_topic("");
    let mut producer =
        Running::start(&mut cli.command(&format!("produce {topic}")), Stdio::piped());
    let mut command = cli.command(&format!("consume {topic}"));
    let mut consumer = Running::writing_to(&mut command, Stdio::null(), Some(Stdio::piped()));
    producer.child.stdin.as_mut().unwrap().write_all(b"one\nunfinished").unwrap();
    let pipe = BufReader::new(consumer.child.stdout.take().unwrap());
    let reader = std::thread::spawn(|| pipe.lines().next().unwrap().unwrap());
    consumer.succeeds();
    assert_eq!((reader.join().unwrap(), consumer.stderr()), ("one".into(), String::new()));
}

#[test]
fn record_cannot_command_a_terminal_and_reaches_a_file_unchanged() {
    let (_broker, cli, topic) = with_topic("");
    cli.feed(&format!("produce {topic}"), "\x1b]0;title\x07\n");
    assert_eq!(cli.ok(&format!("consume {topic} -e")), "\x1b]0;title\x07\n");
    let shown = cli.on_terminal(&format!("consume {topic} -e"), "").succeeds();
    assert!(shown.contains(r"\u{1b}]0;title\u{7}") && !shown.contains('\x07'), "{shown:?}");
}

#[test]
fn read_committed_skips_aborted_transactions_and_stops_at_an_open_one() {
    let (broker, mut client, topic) = TestBroker::with_topic(Backend::Epoll, 1);
    let id = TransactionalId(topic.name.0.clone());
    let find = FindCoordinatorRequest::default().with_key(id.0.clone()).with_key_type(1);
    let init = requests::init_producer_id()
        .with_transactional_id(Some(id.clone()))
        .with_transaction_timeout_ms(600_000);
    let producer = eventually("there is a coordinator", || {
        client.call_version(&find, 3);
        Some(client.call(&init)).filter(|it| it.error_code == 0)
    });
    let (producer, epoch) = (producer.producer_id, producer.producer_epoch);
    let ends = [("a", Some(true)), ("b", Some(false)), ("c", Some(true)), ("d", None)];
    for ((value, commits), sequence) in ends.into_iter().zip(0..) {
        let added = AddPartitionsToTxnTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(vec![0]);
        let add = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(id.clone())
            .with_v3_and_below_producer_id(producer)
            .with_v3_and_below_producer_epoch(epoch)
            .with_v3_and_below_topics(vec![added]);
        eventually("the last transaction has ended", || {
            let topics = client.call_version(&add, 3).results_by_topic_v3_and_below;
            outcome(topics[0].results_by_partition[0].partition_error_code, ()).ok()
        });
        let batch = batches::transactional(producer.0, epoch, sequence, &[value]);
        let write = requests::produce(&topic, [(0, batch)]).with_transactional_id(Some(id.clone()));
        assert_eq!(
            client.call_version(&write, 11).responses[0].partition_responses[0].error_code,
            0
        );
        if let Some(commits) = commits {
            let end = EndTxnRequest::default()
                .with_transactional_id(id.clone())
                .with_producer_id(producer)
                .with_producer_epoch(epoch)
                .with_committed(commits);
            assert_eq!(client.call_version(&end, 3).error_code, 0);
        }
    }
    let (cli, topic) = (Cli::new(broker.address()), topic.name.as_str());
    assert_eq!(cli.ok(&format!("consume {topic} -e -f %s")), "abcd");
    assert_eq!(cli.ok(&format!("consume {topic} -e -f %s --read-committed")), "ac");
}

#[test]
fn failure_among_several_partitions_names_the_first_line_that_is_missing() {
    let (_broker, cli, topic) = with_topic("-p 7 -c max.message.bytes=2KiB");
    let input = format!("abc:{}\nabd:1\nabc:2\n", "x".repeat(3000));
    cli.start(&format!("produce {topic} -K :"), input).fails("all before line 1, and 1 later line");
    assert_eq!(cli.ok(&format!("consume {topic} -e")), "1\n");
}

#[test]
fn reader_that_is_interrupted_before_its_stop_fails() {
    let (_broker, cli, topic) = with_topic("");
    cli.feed(&format!("produce {topic}"), "one\n");
    let mut reader = cli.start(&format!("consume {topic} -n 2"), "");
    eventually("it has begun", || reader.stdout().find("one"));
    reader.signal().fails("interrupted");
}

#[test]
fn line_ends_and_byte_order_mark_of_windows_are_no_part_of_a_record() {
    let (_broker, cli, topic) = with_topic("");
    cli.feed(&format!("produce {topic} -K : -Z"), "\u{feff}a:1\r\nb:\r\n\r\nc:x\ry\r\n \n\n");
    cli.feed(&format!("produce {topic} --from-json"), "\u{feff}{\"value\":\"2\\r\"}\r\n\r\n");
    cli.feed(&format!("produce {topic}"), "\u{feff}3\r\n\r\n4\r");
    cli.feed(&format!("produce {topic}"), "\u{feff}");
    let printed = cli.ok(&format!("consume {topic} -e --json"));
    let records = printed.lines().map(|it| serde_json::from_str::<Value>(it).unwrap());
    let (keys, values): (Vec<_>, Vec<_>) =
        records.map(|it| (it["key"].clone(), it["value"].clone())).unzip();
    assert_eq!(json!(keys), json!(["a", "b", "c", null, null, null, null]));
    assert_eq!(json!(values), json!(["1", null, "x\ry", "2\r", "3", "", "4"]));
}

#[test]
fn utf_16_is_refused_before_anything_is_stored() {
    let (_broker, cli, topic) = with_topic("");
    for input in [b"\xff\xfea\0\n\0", b"\xfe\xff\0a\0\n"] {
        cli.start(&format!("produce {topic}"), input).fails("UTF-16");
    }
    assert_eq!(cli.ok(&format!("consume {topic} -e")), "");
}

#[test]
fn failure_counts_the_blank_lines_before_it() {
    let (_broker, cli, topic) = with_topic("-p 7 -c max.message.bytes=2KiB");
    let input = format!("\nabc:0\n\nabc:{}\n\nabd:1\n", "x".repeat(3000));
    cli.start(&format!("produce {topic} -K :"), input).fails("all before line 4, and 1 later line");
}
