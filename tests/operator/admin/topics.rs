//! `topic`, and what all of the commands share.

use std::net::TcpListener;

use serde_json::json;
use tailrace_kit::{eventually, tailrace};

use super::cli::{Cli, column, numbers, with_topic};

#[test]
fn topic_is_created_grown_trimmed_and_deleted() {
    let (_broker, cli, topic) = with_topic("-p 2 -c retention.ms=3d -c segment.bytes=50MiB");
    cli.fails(&format!("topic create {topic}"), "TOPIC_ALREADY_EXISTS");
    assert_eq!(cli.json(&format!("topic create {topic} --if-not-exists"))[0]["created"], false);
    cli.fails("topic create a/b", "INVALID_TOPIC_EXCEPTION");
    cli.fails("topic create t -c retention.ms=5GiB", "is not a time");
    cli.fails(&format!("topic add-partitions {topic} --total 2"), "has 2 partitions already");
    cli.ok(&format!("topic add-partitions {topic} --total 3"));
    let describe = || cli.json(&format!("topic describe {topic}"));
    eventually("it has grown", || describe()["partitions"].get(2).map(drop));
    cli.feed(&format!("produce {topic} -p 1"), numbers(0..10));

    cli.fails(&format!("topic trim {topic} --before end"), "pass --yes");
    cli.fails(&format!("topic trim {topic} -p 1 --before 11 --yes"), "past the end");
    cli.ok(&format!("topic trim {topic} --before -6 --yes"));
    let described = describe();
    assert_eq!(column(&described["partitions"], "start"), json!([0, 4, 0]));
    assert_eq!(column(&described["partitions"], "end"), json!([0, 10, 0]));
    let settings = column(&described["settings"], "value");
    assert_eq!(settings, json!(["259200000", "52428800"]));

    cli.fails(&format!("topic delete {topic}"), "pass --yes");
    cli.fails(&format!("topic delete {topic} absent --yes"), "topic absent does not exist");
    assert!(cli.ok("topic list").contains(&topic));
    cli.ok(&format!("topic delete {topic} --yes"));
    eventually("it is gone", || (!cli.ok("topic list").contains(&topic)).then_some(()));
}

#[test]
fn terminal_is_asked_and_only_yes_deletes() {
    let (_broker, cli, topic) = with_topic("");
    for typed in ["\n", "n\n"] {
        let mut run = cli.on_terminal(&format!("topic delete {topic}"), typed);
        assert_eq!(run.code(), Some(1));
        assert!(run.stdout().contains("[y/N]"), "{}", run.stdout());
    }
    assert!(
        cli.on_terminal(&format!("topic delete {topic}"), "y\n").succeeds().contains("Deleted")
    );
}

#[test]
fn silent_server_is_given_up_on_and_the_next_one_tried() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    Cli::new(&address).fails("topic list --timeout 100ms", "did not respond");
    Cli::new("nowhere").fails("topic list", "`nowhere` is not HOST:PORT");
    let (broker, _, topic) = with_topic("");
    let both = format!("{address},{}", broker.address());
    std::thread::spawn(move || silent.incoming().take(2).for_each(drop));
    assert!(Cli::new(&both).ok("topic list").contains(&topic));
}

#[test]
fn completions_know_the_commands() {
    let script = tailrace().args(["completions", "bash"]).output().unwrap().stdout;
    let script = String::from_utf8(script).unwrap();
    for word in ["add-partitions", "--read-committed", "--command-config", "passwd", "quorum"] {
        assert!(script.contains(word), "{word}");
    }
}
