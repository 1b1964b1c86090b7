//! What sets followers apart from clients.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::fetch_request::ReplicaState;
use kafka_protocol::messages::{BrokerId, FetchRequest};
use tailrace_kit::batches::{batch, of_size, values, whole};
use tailrace_kit::http::LISTENER;
use tailrace_kit::requests::fetch;
use tailrace_kit::tls::Pki;
use tailrace_kit::{Backend, Client, TestCluster, Topic, eventually, outcome};
use tailrace_protocol::client::{Dialer, Login, Mechanism, SecurityProtocol};

use super::{MIN_ISR_2, await_identical, write_to_leader};
use crate::cold::evict_all;
use crate::quotas::alteration;

fn claiming(topic: &Topic, node: i32, epoch: i64) -> FetchRequest {
    let claim = ReplicaState::default().with_replica_id(BrokerId(node)).with_replica_epoch(epoch);
    fetch(topic, [(0, 0)]).with_replica_state(claim)
}

#[test]
fn client_quotas_and_replication_throttles_leave_followers_in_sync_alone() {
    let slow = [
        ("leader.replication.throttled.rate", "1"),
        ("follower.replication.throttled.rate", "1"),
        ("replica.lag.time.max.ms", "600000"),
    ];
    let cluster = TestCluster::start(Backend::Epoll, 1, 2, &slow);
    let mut client = Client::connect_as(&cluster.broker(1).bootstrap_servers(), "free");
    let quotas = [("consumer_byte_rate", Some(1.0)), ("request_percentage", Some(0.0001))];
    let name = Some("broker-2-fetcher");
    assert_eq!(client.call(&alteration(&[("client-id", name)], &quotas)).entries[0].error_code, 0);
    let throttled = [
        ("leader.replication.throttled.replicas", "*"),
        ("follower.replication.throttled.replicas", "*"),
    ];
    let topic = cluster.create_topic(&[1, 2], &throttled);
    for _ in 0..20 {
        client.produce(&topic, 0, of_size(100_000)).unwrap();
    }
    await_identical(&cluster, &topic, &[1, 2]);
}

#[test]
fn either_throttle_holds_back_a_replica_that_is_catching_up() {
    for side in ["leader", "follower"] {
        let [rate, replicas] =
            ["rate", "replicas"].map(|it| format!("{side}.replication.throttled.{it}"));
        let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &[(&rate, "100")]);
        let [slow, free] =
            ["0:1,0:2", "1:1,1:2"].map(|it| cluster.create_topic(&[1, 2], &[(&replicas, it)]));
        cluster.stop(2);
        let mut client = cluster.client(1);
        for topic in [&slow, &free].repeat(4) {
            client.produce(topic, 0, of_size(900_000)).unwrap();
        }
        cluster.start_nodes(&[2]);
        cluster.await_state(&free, 1, &[1, 2]);
        let copied = eventually("the copy begins", || {
            Some(cluster.stored(2, &slow).len()).filter(|&it| it > 0)
        });
        assert!(copied < 2 * 900_000, "{side}: {copied}");
        cluster.await_state(&slow, 1, &[1]);
    }
}

#[test]
fn fetch_is_in_sync_only_if_its_follower_is_in_the_isr_of_all_its_partitions() {
    let settings = [
        LISTENER,
        ("follower.replication.throttled.rate", "1"),
        ("replica.lag.time.max.ms", "600000"),
    ];
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &settings);
    let joined = cluster.create_topic(&[1, 2], &[]);
    let behind = cluster.create_topic(&[1, 2], &[("follower.replication.throttled.replicas", "*")]);
    cluster.stop(2);
    for topic in [&joined, &behind].repeat(3) {
        cluster.client(1).produce(topic, 0, of_size(900_000)).unwrap();
    }
    // A leader that has restarted has no records in memory.
    cluster.stop(1);
    cluster.start_nodes(&[1, 2]);
    cluster.await_state(&joined, 1, &[1, 2]);
    cluster.await_state(&behind, 1, &[1]);

    let mut client = cluster.client(1);
    let at = |topic, epoch, offset| {
        claiming(topic, 2, epoch).with_topics(fetch(topic, [(0, offset)]).topics)
    };
    let epoch =
        (0..200).find(|&it| client.fetch_partitions(&at(&joined, it, 3))[0].error_code == 0);
    let epoch = epoch.expect("no epoch is broker 2's");
    let figure = |name, label| cluster.metrics(1).find(name, &[label]).unwrap_or(0.0);
    let admitted = |class| figure("tailrace_device_admitted_bytes_total", ("class", class));
    let timed =
        |in_sync| figure("tailrace_follower_fetch_service_seconds_count", ("in_sync", in_sync));
    let mut read_from_disk = |topic: &Topic, request: &FetchRequest| {
        evict_all(&topic.directory(&cluster.data_dir(1), 0));
        eventually("the fetch gives records", || {
            client.fetch_partitions(request).iter().any(|it| !whole(it).is_empty()).then_some(())
        });
    };

    let mut mixed = at(&joined, epoch, 3);
    mixed.topics.extend(at(&behind, epoch, 1).topics);
    let (in_sync_bytes, catch_up_bytes) = (admitted("in_sync"), admitted("catch_up"));
    let slow_fetches = timed("false");
    read_from_disk(&behind, &mixed);
    assert_eq!(admitted("in_sync"), in_sync_bytes);
    assert!(admitted("catch_up") >= catch_up_bytes + 900_000.0);
    eventually("it is timed as behind", || (timed("false") > slow_fetches).then_some(()));

    let prompt_fetches = timed("true");
    read_from_disk(&joined, &at(&joined, epoch, 0));
    assert!(admitted("in_sync") >= in_sync_bytes + 900_000.0);
    eventually("it is timed as in sync", || (timed("true") > prompt_fetches).then_some(()));
}

#[test]
fn replicas_cross_tls_and_sasl_and_a_client_cannot_pass_for_one() {
    let pki = Pki::new();
    let jaas = r#"org.apache.kafka.common.security.plain.PlainLoginModule required
        username="broker" password="b" user_broker="b" user_app="a";"#;

    let more = [
        ("listeners", "PLAINTEXT://127.0.0.1:0,SASL_SSL://127.0.0.1:0"),
        (
            "listener.security.protocol.map",
            "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
        ),
        ("security.inter.broker.protocol", "SASL_SSL"),
        ("sasl.mechanism.inter.broker.protocol", "PLAIN"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("listener.name.sasl_ssl.plain.sasl.jaas.config", jaas),
        ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        ("super.users", "User:broker;User:ANONYMOUS"),
    ];
    let settings: Vec<_> = pki.settings(&[]).into_iter().chain(more).collect();
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &settings);
    let topic = cluster.create_topic(&[1, 2], &[MIN_ISR_2]);
    cluster.client(1).produce(&topic, 0, batch(&["a"])).unwrap();
    cluster.stop(2);
    write_to_leader(&mut cluster.client(1), &topic, "not committed").unwrap();

    let address = cluster.broker(1).listener_address("SASL_SSL").unwrap().to_string();
    let seen_by = |mut client: Client| {
        let mut answers =
            (0..50).map(|epoch| client.fetch_partitions(&claiming(&topic, 2, epoch)).remove(0));
        let mut codes = Vec::new();
        let read =
            answers.find(|it| outcome(it.error_code, ()).map_err(|code| codes.push(code)).is_ok());
        read.map(|it| values(&it)).ok_or_else(|| codes[0])
    };
    let user = |name: &str, password: &str| {
        let (tls, login) = (pki.client().into(), Login::new(Mechanism::Plain, name, password));
        Client::dial(
            &Dialer::new(SecurityProtocol::SaslSsl, Some(tls), Some(login)).unwrap(),
            &address,
        )
        .unwrap()
    };
    assert_eq!(seen_by(user("app", "a")), Err(UnknownTopicId));
    assert_eq!(seen_by(cluster.client(1)), Err(NotLeaderOrFollower), "not the brokers' listener");
    assert_eq!(seen_by(user("broker", "b")).unwrap(), ["a", "not committed"]);
}
