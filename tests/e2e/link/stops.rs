//! A link says what it cannot copy, and never copies something else in its place.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use tailrace_kit::requests::name;
use tailrace_kit::{Backend, Server, eventually, serve};
use tempfile::TempDir;

use super::rig::{Side, await_same, contents, pair, write};
use crate::storage::delete_records::delete;

#[test]
fn bad_input_is_one_line_and_makes_no_link() {
    let (old, new) = pair(Backend::Epoll);
    // It hangs up on everyone, as a port of some other service might.
    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let (wrong, from) = (stranger.local_addr().unwrap().to_string(), old.address());
    std::thread::spawn(move || stranger.incoming().for_each(drop));
    for (line, complaint) in [
        (format!("create old --from {wrong}"), wrong.as_str()),
        (format!("create old --from {}", new.address()), "own id"),
        (format!("create old --from {from} --topics ("), "regular expression"),
        (format!("create old --from {from} --rate 0"), "above 0"),
        (format!("create a/b --from {from}"), "name"),
        ("create old".into(), "--from"),
        ("status old".into(), "old"),
        ("promote old".into(), "old"),
    ] {
        new.operator.fails(&format!("link {line}"), complaint);
    }
    assert_eq!(new.operator.json("link list"), serde_json::json!([]));

    new.follow(&old);
    new.operator.fails(&format!("link create old --from {from}"), "exists");
    new.operator.fails(&format!("link set old --from {}", new.address()), "leads to cluster");
}

#[test]
fn topic_that_exists_here_is_never_overwritten() {
    let (mut old, mut new) = pair(Backend::Epoll);
    let [theirs, ours] = [(&mut old, "theirs"), (&mut new, "ours")].map(|(side, value)| {
        let topic = side.client.create_named(&name("orders"), 1, &[]);
        write(&mut side.client, &topic, &[value]);
        topic
    });
    write(&mut old.client, &theirs, &["more"]);
    let later = old.client.create_named(&name("payments"), 1, &[]);
    new.operator.ok(&format!("link create old --from {} --turn-round", old.address()));
    await_same(&mut old.client, &mut new.client, &later, 0);
    new.operator.await_line("left_out", "topic orders: a topic of that name exists here");
    write(&mut new.client, &ours, &["too"]);
    assert_eq!(new.client.read_all(&ours, 0), ["ours", "too"]);
}

#[test]
fn topic_that_the_source_deletes_stays_and_one_made_again_stops() {
    let (mut old, mut new) = pair(Backend::Epoll);
    let topic = old.client.create_named(&name("orders"), 1, &[]);
    write(&mut old.client, &topic, &["a"]);
    new.follow(&old);
    let copy = await_same(&mut old.client, &mut new.client, &topic, 0);
    old.client.delete_topic(&topic);
    new.operator.await_line("problems", "the source has deleted its topic");

    let again = old.client.create_named(&topic.name, 1, &[]);
    write(&mut old.client, &again, &["x", "y"]);
    new.operator.await_line("problems", "orders-0 has stopped");
    new.operator.fails("link promote old --timeout 1s", "orders-0 has stopped");
    assert_eq!(new.client.read_all(&copy, 0), ["a"]);
    eventually("it is a metric", || {
        new.broker.metrics().find("tailrace_link_stopped_partitions", &[]).filter(|&it| it == 1.0)
    });

    // With the old copy out of the way, the new topic arrives.
    new.client.call(&tailrace_kit::requests::delete_topic(&copy.name, 6));
    await_same(&mut old.client, &mut new.client, &again, 0);
}

#[test]
fn records_deleted_before_they_were_copied_stop_the_partition_until_they_are_given_up() {
    let (mut old, mut new) = pair(Backend::Epoll);
    let [topic, empty] = [(); 2].map(|()| old.client.create_topic(1, &[]));
    write(&mut old.client, &topic, &["a"]);
    new.follow(&old);
    let copy = await_same(&mut old.client, &mut new.client, &topic, 0);
    await_same(&mut old.client, &mut new.client, &empty, 0);
    new.operator.ok("link pause old");
    write(&mut old.client, &empty, &["a", "b"]);
    assert_eq!(delete(&mut old.client, &empty, 0, 1), Ok(1));
    new.operator.fails("link promote old", "paused");
    write(&mut old.client, &topic, &["b", "c", "d"]);
    assert_eq!(delete(&mut old.client, &topic, 0, 3), Ok(3));
    new.operator.ok("link resume old");
    new.operator.await_line("problems", "has stopped: the source deleted offsets 1 to 2");
    new.operator.await_line("problems", "has stopped: the source deleted offsets 0 to 0");

    let mut new = new.restart(Backend::Epoll);
    assert_eq!(new.operator.status()["topics"][0]["state"], "stopped");
    assert_eq!(new.client.read_all(&copy, 0), ["a"]);
    new.operator.ok("link resume old --skip-deleted");
    await_same(&mut old.client, &mut new.client, &topic, 0);
    assert_eq!(contents(&mut new.client, &copy, 0).map(|it| (it.0, it.1)), Some((3, 4)));
}

fn copy_dir(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

#[test]
fn source_that_goes_back_in_time_stops_the_partition() {
    let directory = TempDir::new().unwrap();
    let [data, backup] = ["data", "backup"].map(|it| directory.path().join(it));
    let start = |dir| Server::spawn(&mut serve(dir, Backend::Epoll));
    let mut server = start(&data);
    let topics = ["shorter", "longer"].map(|it| server.client().create_named(&name(it), 1, &[]));
    topics.iter().for_each(|it| write(&mut server.client(), it, &["a"]));
    server.stop();
    copy_dir(&data, &backup);

    let (mut server, mut new) = (start(&data), Side::start(Backend::Epoll, &[]));
    topics.iter().for_each(|it| write(&mut server.client(), it, &["b"]));
    new.operator.follow(&server.address());
    let copies =
        topics.each_ref().map(|it| await_same(&mut server.client(), &mut new.client, it, 0));
    server.kill();

    // It writes in the same epoch again.
    let mut server = start(&backup);
    write(&mut server.client(), &topics[1], &["x", "y"]);
    new.operator.ok(&format!("link set old --from {}", server.address()));
    for copy in copies {
        new.operator.await_line("problems", &format!("{}-0 has stopped", *copy.name));
        assert_eq!(new.client.read_all(&copy, 0), ["a", "b"]);
    }
}
