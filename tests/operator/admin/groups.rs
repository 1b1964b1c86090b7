//! `group`, and `consume --group`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, GroupId, ShareGroupHeartbeatRequest,
};
use serde_json::json;
use tailrace_kit::{eventually, outcome, requests};

use super::cli::{Running, column, numbers, sorted, with_topic};

#[test]
fn group_resumes_after_what_was_printed_and_can_be_reset_and_deleted() {
    let (_broker, cli, topic) = with_topic("");
    let (consume, group) = (format!("consume {topic} -g {topic}"), &topic);
    let lag = || cli.json(&format!("group lag {group}"))[0]["lag"].clone();
    cli.feed(&format!("produce {topic}"), numbers(0..10));
    assert_eq!(cli.ok(&format!("{consume} -n 3")), numbers(0..3));
    assert_eq!(lag(), 7);
    assert_eq!(cli.ok(&format!("{consume} -e")), numbers(3..10));
    assert_eq!(cli.ok(&format!("{consume} -e")), "");

    cli.fails(&format!("group reset {group} --to start"), "pass --yes");
    let planned = cli.json(&format!("group reset {group} --to -4 --dry-run"));
    assert_eq!((&planned[0]["new_offset"], lag()), (&json!(6), json!(0)));
    cli.ok(&format!("group reset {group} --to 2 --yes"));
    cli.ok(&format!("topic trim {topic} --before 5 --yes"));
    let mut overtaken = cli.start(&format!("{consume} -e"), "");
    assert_eq!(overtaken.succeeds(), numbers(5..10));
    assert!(overtaken.stderr().contains("offsets 2 to 4"));

    cli.fails(&format!("group delete {group}"), "pass --yes");
    cli.ok(&format!("group delete {group} --topic {topic} --yes"));
    assert_eq!(lag(), json!(null));
    assert!(cli.ok("group list").contains(group));
    cli.ok(&format!("group delete {group} --yes"));
    cli.fails(&format!("group describe {group}"), "does not exist");
}

#[test]
fn members_share_the_partitions_and_their_names_stay_text() {
    let (_broker, cli, topic) = with_topic("-p 3");
    let (consume, group) = (format!("consume {topic} -g {topic} --client-id \x1b[2J"), &topic);
    cli.ok(&format!("group reset {group} --topic {topic} --to start --yes"));
    let mut members = [(); 2].map(|()| cli.start(&consume, ""));
    let shares = || column(&cli.json(&format!("group describe {group}"))["members"], "partitions");
    eventually("both have a share", || {
        [json!([1, 2]), json!([2, 1])].contains(&shares()).then_some(())
    });
    let shown = cli.ok(&format!("group describe {group}"));
    assert!(shown.contains(r"\u{1b}[2J") && !shown.contains('\x1b'), "{shown:?}");
    cli.fails(&format!("group reset {group} --to end --yes"), "has 2 members");
    cli.fails(&format!("group delete {group} --yes"), "has 2 members");

    let write = |from: u32| {
        for it in 0..3 {
            cli.feed(&format!("produce {topic} -p {it}"), numbers(from + it..from + it + 1));
        }
        eventually("all is committed", || {
            (cli.json(&format!("group describe {group}"))["lag"] == 0).then_some(())
        });
    };
    write(0);
    let first = members[0].interrupt();
    write(3);
    assert_eq!(sorted(&(first + &members[1].interrupt())), numbers(0..6));
    assert_eq!(cli.json(&format!("group describe {group}"))["state"], "Empty");
}

#[test]
fn consumer_group_is_listed_described_tuned_and_joined() {
    let (broker, cli, topic) = with_topic("-p 2");
    let (mut client, group) = (broker.client(), &topic);
    cli.feed(&format!("produce {topic} -p 0"), numbers(0..4));
    cli.ok(&format!("group reset {group} --topic {topic} --to start --yes"));
    cli.ok(&format!("config set --group {group} consumer.session.timeout.ms=1m"));
    let setting = cli.json(&format!("config get --group {group}"))[0].clone();
    assert_eq!((&setting["value"], &setting["source"]), (&json!("60000"), &json!("group")));
    cli.fails(&format!("config set -g {group} consumer.session.timeout.ms=1"), "from 45000 to");

    let join = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId(group.clone().into()))
        .with_member_id("member".into())
        .with_rebalance_timeout_ms(300_000)
        .with_subscribed_topic_names(Some(vec![requests::name(&topic)]))
        .with_topic_partitions(Some(Vec::new()));
    outcome(client.call(&join).error_code, ()).unwrap();
    let describe = || cli.json(&format!("group describe {group}"));
    let shown = describe();
    let facts = json!([shown["type"], shown["state"], shown["assignor"], shown["lag"]]);
    assert_eq!(facts, json!(["consumer", "Stable", "uniform", 4]));
    assert_eq!(column(&shown["members"], "partitions"), json!([2]));
    assert_eq!(cli.json(&format!("group lag {group}"))[0]["host"], "127.0.0.1");
    assert!(cli.json("group list").as_array().unwrap().iter().any(|it| it["type"] == "consumer"));
    cli.fails(&format!("group delete {group} --yes"), "has 1 member");

    let mut guest = cli.start(&format!("consume {topic} -g {group} -n 4"), "");
    eventually("both kinds of member are shown", || {
        let protocols = column(&describe()["members"], "protocol");
        protocols.as_array().unwrap().contains(&json!("classic")).then_some(())
    });
    outcome(client.call(&join.with_member_epoch(-1)).error_code, ()).unwrap();
    assert_eq!(guest.succeeds(), numbers(0..4));
}

#[test]
fn share_group_is_listed_described_reset_and_deleted() {
    let (broker, cli, topic) = with_topic("-p 2");
    let (mut client, group) = (broker.client(), &topic);
    cli.feed(&format!("produce {topic} -p 0"), numbers(0..4));
    cli.fails(&format!("group describe {group}"), "does not exist");
    let join = ShareGroupHeartbeatRequest::default()
        .with_group_id(GroupId(group.clone().into()))
        .with_member_id("member".into())
        .with_subscribed_topic_names(Some(vec![requests::name(&topic)]));
    eventually("it has its partitions", || client.call(&join).assignment?.topic_partitions.pop());
    let describe = || cli.json(&format!("group describe {group}"));
    let shown = describe();
    let facts = json!([shown["type"], shown["state"], shown["assignor"], shown["lag"]]);
    assert_eq!(facts, json!(["share", "Stable", "simple", null]));
    assert_eq!(column(&shown["members"], "partitions"), json!([2]));
    assert!(cli.json("group list").as_array().unwrap().iter().any(|it| it["type"] == "share"));
    cli.fails(&format!("group reset {group} --topic {topic} --to start --yes"), "has 1 member");

    outcome(client.call(&join.with_member_epoch(-1)).error_code, ()).unwrap();
    cli.ok(&format!("group reset {group} --topic {topic} --to -3 --yes"));
    assert_eq!(column(&cli.json(&format!("group lag {group}")), "committed"), json!([1, 0]));
    assert_eq!(describe()["lag"], 3);
    cli.ok(&format!("group delete {group} --topic {topic} --yes"));
    assert_eq!(describe()["offsets"], json!([]));
    cli.ok(&format!("group delete {group} --yes"));
    cli.fails(&format!("group describe {group}"), "does not exist");
}

#[test]
fn records_that_could_not_be_written_out_are_not_committed() {
    let (_broker, cli, topic) = with_topic("");
    cli.feed(&format!("produce {topic}"), numbers(0..10));
    let consume = format!("consume {topic} -g {topic} -e");
    let full = std::fs::File::create("/dev/full").unwrap();
    Running::writing_to(&mut cli.command(&consume), Stdio::null(), Some(full.into()))
        .fails("No space");
    assert_eq!(cli.ok(&consume), numbers(0..10));
}

#[test]
fn group_that_begins_at_the_end_misses_nothing_after_that() {
    let (_broker, cli, topic) = with_topic("");
    let consume = format!("consume {topic} -g {topic} -o end");
    cli.feed(&format!("produce {topic}"), numbers(0..3));
    assert_eq!(cli.ok(&format!("{consume} -e")), "");
    cli.feed(&format!("produce {topic}"), numbers(3..5));
    let mut member = cli.start(&format!("{consume} -n 3"), "");
    eventually("it has begun", || member.stdout().find('4'));
    cli.ok(&format!("topic add-partitions {topic} --total 2"));
    cli.feed(&format!("produce {topic} -p 1"), numbers(5..6));
    assert_eq!(member.succeeds(), numbers(3..6));
}

#[test]
fn slow_pipe_does_not_hold_back_commits() {
    let (_broker, cli, topic) = with_topic("");
    // All in one fetch.
    cli.feed(&format!("produce {topic}"), format!("{}\n", "x".repeat(1000)).repeat(900));
    let mut command = cli.command(&format!("consume {topic} -g {topic} -e"));
    let mut member = Running::writing_to(&mut command, Stdio::null(), Some(Stdio::piped()));
    let mut lines = BufReader::new(member.child.stdout.take().unwrap()).lines();
    lines.next();
    let lag = eventually("a part is committed", || {
        lines.by_ref().take(10).for_each(drop);
        std::thread::sleep(std::time::Duration::from_millis(100));
        cli.json(&format!("group lag {topic}"))[0]["lag"].as_i64()
    });
    assert!(lag > 0);
}
