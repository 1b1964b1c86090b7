//! A standby takes over from a source that was killed, which then becomes its standby.

use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError::PolicyViolation;
use tailrace_engine::Compression;
use tailrace_kit::batches::{batch, of_size, values};
use tailrace_kit::http::Metrics;
use tailrace_kit::requests::name;
use tailrace_kit::{Backend, Server, Topic, eventually, on_both_backends, serve, tailrace};
use tempfile::TempDir;

use super::rig::{Operator, Side, await_same, pair, twin, write};
use crate::groups::calls::Group;
use crate::storage::delete_records::delete;
use crate::storage::{compaction, set_on_topic};
use crate::transactions::calls::{COMMIT, Producer, Protocol};
use crate::transactions::reader::{committed, position};

on_both_backends!(standby_is_promoted_by_force_and_the_link_is_turned_round);

fn only_entry(dir: &Path) -> PathBuf {
    let mut entries = Vec::from_iter(std::fs::read_dir(dir).unwrap().map(|it| it.unwrap().path()));
    assert_eq!(entries.len(), 1, "{entries:?}");
    entries.remove(0)
}

fn standby_is_promoted_by_force_and_the_link_is_turned_round(backend: Backend) {
    let data = TempDir::new().unwrap();
    let start = || Server::spawn(&mut serve(data.path(), backend));
    let (mut first, mut standby) = (start(), Side::start(backend, &[]));
    let mut client = first.client();
    let [orders, calm] = ["orders", "calm"].map(|it| client.create_named(&name(it), 1, &[]));
    client.produce(&calm, 0, of_size(500_000)).unwrap();
    write(&mut client, &orders, &["shared"]);
    let mut producer = Producer::start(&mut client, Protocol::V2);
    producer.write(&mut client, &orders, 0, "open");
    let mut group = Group::over(first.client(), &name("billing").0.into());
    group.commit(&orders, 1).unwrap();
    standby.operator.follow(&first.address());
    let [copy, calm_copy] =
        [&orders, &calm].map(|it| await_same(&mut client, &mut standby.client, it, 0));
    eventually("the offset has arrived", || {
        (position(&mut standby.client, &group.id, &copy, false) == Ok(1)).then_some(())
    });

    // The standby misses the end of the transaction, and what comes after.
    standby.operator.ok("link pause old");
    producer.finish(&mut client, COMMIT);
    write(&mut client, &orders, &["only-there", "only-there-too"]);
    group.commit(&orders, 5).unwrap();
    let mut newcomer = Group::over(first.client(), &name("newcomer").0.into());
    newcomer.commit(&orders, 4).unwrap();
    first.kill();
    standby.operator.ok("link resume old");
    standby.operator.fails("link promote old --timeout 1s", "nothing was promoted");
    let warnings = standby.operator.json("link promote old --force")["warnings"].to_string();
    assert!(warnings.contains("may lack"), "{warnings}");
    eventually("the transaction is aborted", || {
        (standby.client.end_offset(&copy, 0) == 3).then_some(())
    });
    write(&mut standby.client, &copy, &["after"]);
    write(&mut standby.client, &calm_copy, &["after"]);
    Group::at(&standby.broker, &group.id).commit(&copy, 4).unwrap();

    let mut first = start();
    let (mut client, operator) = (first.client(), Operator(first.address()));
    operator.ok(&format!("link create old --from {} --turn-round", standby.address()));
    for topic in [&copy, &calm_copy] {
        await_same(&mut standby.client, &mut client, topic, 0);
    }
    assert_eq!(twin(&mut client, &orders).id, orders.id);
    assert_eq!(committed(&mut client, &orders, 0, 0), ["shared", "after"]);
    assert_eq!(client.produce(&orders, 0, batch(&["stray"])), Err(PolicyViolation));
    eventually("the offset has come back", || {
        (position(&mut client, &group.id, &orders, false) == Ok(4)).then_some(())
    });
    eventually("an offset in the records that went aside has gone back", || {
        (position(&mut client, &newcomer.id, &orders, false) == Ok(2)).then_some(())
    });
    operator.await_line("left_out", "orders-0 had records from offset 2 on");
    let metrics = Metrics::scrape(first.http_address());
    assert!(metrics.sum("tailrace_link_copied_bytes_total", &[]) < 1000.0);

    let aside = only_entry(&only_entry(&only_entry(&data.path().join("tailrace.aside"))));
    let dump = tailrace().args(["log", "dump"]).arg(&aside).output().unwrap();
    let dump = String::from_utf8(dump.stdout).unwrap();
    assert!(dump.contains("only-there-too") && !dump.contains("shared"), "{dump}");

    // And back again, with nothing lost.
    operator.ok("link promote old");
    write(&mut client, &orders, &["home"]);
    standby.operator.ok("link delete old --yes");
    standby.operator.ok(&format!("link create old --from {} --turn-round", first.address()));
    await_same(&mut client, &mut standby.client, &orders, 0);
    assert_eq!(committed(&mut standby.client, &copy, 0, 0), ["shared", "after", "home"]);
    assert!(!standby.broker.data_dir().join("tailrace.aside").exists());
}

#[test]
fn log_that_was_emptied_or_is_turned_into_a_gap_gets_all_of_the_new_side() {
    let (mut first, mut standby) = pair(Backend::Epoll);
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    let (emptied, keyed) =
        (first.client.create_topic(1, &[]), first.client.create_topic(1, &settings));
    let put = |side: &mut Side, topic: &Topic, key, value| {
        side.client
            .produce(topic, 0, compaction::keyed(Compression::None, &[(key, Some(value))]))
            .unwrap();
    };
    write(&mut first.client, &emptied, &["a"]);
    put(&mut first, &keyed, "shared", "1");
    standby.follow(&first);
    let copies =
        [&emptied, &keyed].map(|it| await_same(&mut first.client, &mut standby.client, it, 0));
    standby.operator.ok("link promote old --force");
    write(&mut first.client, &emptied, &["old", "older"]);
    assert_eq!(delete(&mut first.client, &emptied, 0, 3), Ok(3));
    write(&mut standby.client, &copies[0], &["b", "c", "d"]);
    // Its cleaner stays away from the record that is to be cut.
    set_on_topic(&mut first.client, &keyed, "min.compaction.lag.ms", "3600000");
    put(&mut first, &keyed, "old", "1");
    ["1", "2"].into_iter().for_each(|it| put(&mut standby, &copies[1], "new", it));
    eventually("the first new record has gone", || {
        (compaction::contents(&mut standby.client, &copies[1]).len() == 2).then_some(())
    });

    first.operator.ok(&format!("link create old --from {} --turn-round", standby.address()));
    first.operator.ok("link promote old");
    let mut first = first.restart(Backend::Epoll);
    assert_eq!(values(&first.client.fetch(&emptied, 0, 1).unwrap()), ["b", "c", "d"]);
    assert_eq!(compaction::contents(&mut first.client, &keyed), ["0 shared=1", "2 new=2"]);
}
