//! What the page, `top`, `/readyz`, `/metrics` and the commands say of one cluster.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, BrokerId};
use serde_json::{Value, json};
use tailrace_kit::batches::{batch, of_size};
use tailrace_kit::http::{LISTENER, get};
use tailrace_kit::{Backend, TestCluster, Topic, eventually, tailrace};

use super::cli::{Cli, column, numbers};

const THROTTLED: (&str, &str) = ("follower.replication.throttled.replicas", "*");

fn cli(cluster: &TestCluster, node: i32) -> Cli {
    Cli::new(&cluster.broker(node).bootstrap_servers())
}

fn http(cluster: &TestCluster, node: i32) -> SocketAddr {
    cluster.broker(node).http_address().unwrap()
}

fn page(address: SocketAddr) -> Value {
    serde_json::from_str(&get(address, "/status.json").1).unwrap()
}

/// Waits until a line of `top` has all of `parts`.
#[track_caller]
fn await_top(address: SocketAddr, parts: &[&str]) {
    eventually(&format!("top shows {parts:?}"), || {
        let output = tailrace().args(["top", "--http", &address.to_string()]).output().unwrap();
        let view = String::from_utf8(output.stdout).unwrap();
        view.lines().any(|line| parts.iter().all(|part| line.contains(part))).then_some(())
    });
}

#[track_caller]
fn await_ready(address: SocketAddr) {
    eventually("it is ready", || (get(address, "/readyz").0 == 200).then_some(()));
}

/// The problems of a cluster that is not healthy.
#[track_caller]
fn problems(cli: &Cli, flags: &str) -> Value {
    let mut health = cli.start(&format!("cluster health --json {flags}"), "");
    assert_eq!(health.code(), Some(1), "{}", health.stdout());
    serde_json::from_str::<Value>(&health.stdout()).unwrap()["problems"].take()
}

#[track_caller]
fn detail<'a>(problems: &'a Value, kind: &str, place: &str) -> &'a str {
    let mut all = problems.as_array().unwrap().iter();
    let found = all.find(|it| it["problem"] == kind && it["where"] == place);
    found.unwrap_or_else(|| panic!("no {kind} at {place}: {problems}"))["detail"].as_str().unwrap()
}

/// One that is stopped tells nobody.
fn three_voters() -> TestCluster {
    // On a host of their own, so that no other test takes the port of a node that is down.
    let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    let listeners = format!("PLAINTEXT://{host}:0");
    let settings = [LISTENER, ("controlled.shutdown.enable", "false"), ("listeners", &listeners)];
    TestCluster::start(Backend::Epoll, 3, 3, &settings)
}

/// More than a throttled follower fetches before it is held back.
fn fill(cluster: &TestCluster, topic: &Topic) {
    let mut client = cluster.client(1);
    (0..4).for_each(|_| _ = client.produce(topic, 0, of_size(900_000)).unwrap());
}

/// Starts a reassignment from broker 1 to 1 and 2, which a throttle keeps from ending.
fn start_slow_move(cluster: &TestCluster) {
    cli(cluster, 1).ok("config set --broker 2 follower.replication.throttled.rate=1");
    let topic = cluster.create_topic(&[1], &[THROTTLED]);
    fill(cluster, &topic);
    let target = ReassignablePartition::default().with_replicas(Some([1, 2].map(BrokerId).into()));
    let moved =
        ReassignableTopic::default().with_name(topic.name.clone()).with_partitions(vec![target]);
    cluster.client(1).call(&AlterPartitionReassignmentsRequest::default().with_topics(vec![moved]));
    cluster.await_partition(&topic, "the move has begun", |it| it.replica_nodes.len() == 2);
}

#[test]
fn lag_is_whole_or_unknown_and_leaves_out_deleted_records() {
    let offsets =
        [("offsets.topic.num.partitions", "1"), ("offsets.topic.replication.factor", "1")];
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[LISTENER, offsets[0], offsets[1]]);
    let cli = cli(&cluster, 1);
    cli.ok("topic create spread -p 3 -r 1");
    for partition in 0..3 {
        cli.feed(&format!("produce spread -p {partition}"), numbers(0..10));
    }
    cli.ok("group reset readers --topic spread --to 2 --yes");
    let coordinator = cli.json("group describe readers")["coordinator"].as_i64().unwrap() as i32;
    let address = http(&cluster, coordinator);
    let await_lag = |cluster: &TestCluster, records: Option<u32>, unknown: f64| {
        eventually(&format!("the metrics show a lag of {records:?}"), || {
            let metrics = cluster.metrics(coordinator);
            let figure = |name| metrics.find(name, &[("group", "readers"), ("topic", "spread")]);
            (figure("tailrace_group_lag_records") == records.map(f64::from)
                && figure("tailrace_group_lag_unknown_partitions") == Some(unknown))
            .then_some(())
        });
        let shown = records.map_or("unknown".into(), |it| it.to_string());
        await_top(address, &["readers", "spread", &shown]);
        let mut described = cli.start("group describe readers --json --timeout 2s", "");
        assert_eq!(described.code(), Some(records.is_none().into()));
        let described: Value = serde_json::from_str(&described.stdout()).unwrap();
        assert_eq!(described["lag"], json!(records));
    };
    await_lag(&cluster, Some(24), 0.0);
    cli.ok("topic trim spread --before 5 --yes");
    await_lag(&cluster, Some(15), 0.0);
    assert_eq!(column(&cli.json("group lag"), "lag"), json!([5, 5, 5]));
    cluster.stop(if coordinator == 3 { 2 } else { 3 });
    await_lag(&cluster, None, 1.0);
}

#[test]
fn survivor_without_a_quorum_says_so_everywhere() {
    let mut cluster = three_voters();
    let led_here = cluster.create_topic(&[3, 1, 2], &[]);
    let led_there = cluster.create_topic(&[1, 2, 3], &[]);
    let (cli, address) = (cli(&cluster, 3), http(&cluster, 3));
    let gone = [1, 2].map(|node| (node, cluster.broker(node).bootstrap_servers()));
    await_ready(address);
    gone.iter().for_each(|(node, _)| cluster.stop(*node));

    let problems = problems(&cli, "--timeout 2s");
    detail(&problems, "no-controller", "cluster");
    for (node, own_address) in &gone {
        let detail = detail(&problems, "broker-unreachable", &format!("broker {node}"));
        assert!(detail.contains(own_address), "broker {node} is at {own_address}: {detail}");
    }
    detail(&problems, "under-min-isr", &format!("{}-0", *led_here.name));
    detail(&problems, "no-leader", &format!("{}-0", *led_there.name));

    let refusal = eventually("it is not ready", || {
        Some(get(address, "/readyz")).filter(|(status, _)| *status != 200)
    });
    assert_eq!(refusal, (503, "no metadata quorum\n".into()));
    assert_eq!(get(address, "/healthz").0, 200);
    await_top(address, &["No controller answers"]);
    let page = page(address);
    let seen = &page["cluster"];
    assert_eq!((&page["is_ready"], &seen["controller"]), (&json!(false), &Value::Null));
    assert_eq!(column(&seen["brokers"], "state"), json!(["unreachable", "unreachable", "active"]));
    assert_eq!([&seen["offline"], &seen["under_min_isr"]], [1, 1]);

    cluster.start_nodes(&[1, 2]);
    (1..=3).for_each(|node| await_ready(http(&cluster, node)));
}

#[test]
fn survivor_is_not_blamed_for_the_brokers_that_hang() {
    let mut cluster = three_voters();
    let hung = [2, 3].map(|node| {
        let address = cluster.broker(node).bootstrap_servers();
        cluster.stop(node);
        (node, TcpListener::bind(&address).unwrap(), address)
    });
    let problems = problems(&cli(&cluster, 1), "--timeout 2s");
    assert_eq!(
        column(&problems, "where"),
        json!(["cluster", "broker 2", "broker 3"]),
        "{problems}"
    );
    for (node, _socket, address) in &hung {
        let detail = detail(&problems, "broker-unreachable", &format!("broker {node}"));
        assert!(detail.contains(address), "broker {node} is at {address}: {detail}");
    }
}

#[test]
fn restarted_broker_is_ready_once_it_is_in_every_isr_that_it_can_rejoin() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[LISTENER]);
    let followed = cluster.create_topic(&[1, 2], &[THROTTLED]);
    let leaderless = cluster.create_topic(&[3, 2], &[]);
    start_slow_move(&cluster);
    cluster.stop(2);
    cluster.stop(3);
    fill(&cluster, &followed);
    cluster.start_nodes(&[2]);
    cluster.await_state(&leaderless, -1, &[]);
    let address = http(&cluster, 2);
    assert_eq!(get(address, "/readyz"), (503, "catching up on 1 partition\n".into()));
    assert_eq!(get(http(&cluster, 1), "/readyz").0, 200);

    cli(&cluster, 1).ok(&format!("config unset -t {} {}", *followed.name, THROTTLED.0));
    await_ready(address);
    let partition = cluster.client(2).describe(&followed.name).unwrap().partitions.remove(0);
    assert_eq!(partition.isr_nodes.len(), 2);
    assert_eq!(cluster.metrics(1).sum("tailrace_reassigning_partitions", &[]), 1.0);
}

#[test]
fn listed_voter_is_ready_once_the_quorum_has_taken_it_in() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &[]);
    let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    let address = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap();
    let voters = format!("{},2@{address}", cluster.voters());
    cluster.stop(2);
    let controller = cluster
        .builder(2)
        .set("process.roles", "controller")
        .set("listeners", format!("CONTROLLER://{address}"))
        .set("controller.quorum.voters", &voters)
        .set(LISTENER.0, LISTENER.1);
    let controller = controller.start().unwrap();
    let http = controller.http_address().unwrap();
    assert_eq!(get(http, "/readyz"), (503, "not yet a voter\n".into()));

    cluster.stop(1);
    let _leader = cluster.builder(1).set("controller.quorum.voters", &voters).start().unwrap();
    await_ready(http);
}

#[test]
fn reassignment_is_no_problem() {
    let cluster = TestCluster::start(Backend::Epoll, 1, 2, &[LISTENER]);
    start_slow_move(&cluster);
    assert_eq!(cli(&cluster, 2).json("cluster health")["healthy"], true);
    let page = page(http(&cluster, 2));
    assert_eq!((&page["problems"], &page["cluster"]["reassigning"]), (&json!([]), &json!(1)));
}

#[test]
fn lost_partition_is_told_from_one_whose_replicas_are_away() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[LISTENER]);
    let [away, lost] = [2, 3].map(|node| cluster.create_topic(&[node], &[]));
    let (operator, name) = (cli(&cluster, 1), lost.name.as_str());
    operator.feed(&format!("produce {name}"), numbers(0..10));
    operator.ok(&format!("group reset readers --topic {name} --to end --yes"));
    cluster.stop(2);
    cluster.stop(3);
    std::fs::remove_dir_all(cluster.data_dir(3)).unwrap();
    cluster.start_nodes(&[3]);
    await_top(http(&cluster, 1), &["1 partition has lost", "tailrace cluster give-up"]);
    await_top(http(&cluster, 1), &["1 partition has no leader."]);

    let problems = problems(&cli(&cluster, 1), "");
    detail(&problems, "no-leader", &format!("{}-0", *away.name));
    let way_out = format!("tailrace cluster give-up {} 0", *lost.name);
    assert!(detail(&problems, "lost", &format!("{}-0", *lost.name)).contains(&way_out));
    cli(&cluster, 1).fails(&format!("cluster give-up {} --yes", *away.name), "no lost partition");

    let said = operator.ok(&format!("cluster give-up {name} --yes"));
    assert!(said.contains("Moved group readers back to 0."), "{said}");
    operator.feed(&format!("produce {name}"), numbers(10..30));
    assert_eq!(operator.ok(&format!("consume {name} --group readers --exit")), numbers(10..30));
}

#[test]
fn giving_up_asks_first_and_elects_the_replica_that_is_left() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[]);
    let (topic, cli) = (cluster.create_topic(&[2, 3], &[]), cli(&cluster, 1));
    let give_up = format!("cluster give-up {} 0", *topic.name);
    cli.fails(&format!("{give_up} --yes"), "has a leader");
    cli.fails(&format!("{give_up} 7 --yes"), "has no partition 7");
    cluster.client(2).produce(&topic, 0, batch(&["kept"])).unwrap();
    cluster.stop(3);
    cluster.client(2).produce(&topic, 0, batch(&["given up"])).unwrap();
    cluster.stop(2);
    cluster.start_nodes(&[3]);
    cluster.await_state(&topic, -1, &[]);

    let mut asked = cli.start(&give_up, "");
    asked.fails("pass --yes");
    assert!(asked.stderr().contains("brokers [2] may hold"), "{}", asked.stderr());
    cluster.await_state(&topic, -1, &[]);
    cli.ok(&format!("{give_up} --yes"));
    cluster.await_state(&topic, 3, &[3]);
    assert_eq!(cluster.client(3).read_all(&topic, 0), ["kept"]);
}

#[test]
fn lone_brokers_offline_log_has_no_leader_and_is_not_lost() {
    let root = tempfile::tempdir().unwrap();
    let dirs = ["a", "b"].map(|name| root.path().join(name).display().to_string());
    let builder = tailrace_server::Broker::builder().listen("127.0.0.1:0");
    let broker = builder.set("log.dirs", dirs.join(",")).set(LISTENER.0, LISTENER.1).start();
    let broker = broker.unwrap();
    let cli = Cli::new(&broker.bootstrap_servers());
    cli.ok("topic create t -p 2");
    std::fs::remove_file(root.path().join("b/tailrace.identity")).unwrap();
    await_top(broker.http_address().unwrap(), &["1 partition has no leader."]);
    assert_eq!(column(&problems(&cli, ""), "problem"), json!(["directory-offline", "no-leader"]));
}
