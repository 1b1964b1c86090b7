//! Consumers that read from a follower in their own rack.

use kafka_protocol::ResponseError::{
    self, NotLeaderOrFollower, OffsetNotAvailable, OffsetOutOfRange,
};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_kit::batches::{batch, values};
use tailrace_kit::requests::fetch;
use tailrace_kit::{Backend, Client, TestCluster, Topic, eventually, outcome};

use super::{NO_HAND_OVER, write_to_leader};

pub const RACKS: (&str, &str) = ("broker.rack", "rack-{node}");
pub const SELECTOR: (&str, &str) =
    ("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector");

/// No wait in these tests ends by its time.
const PATIENT: [(&str, &str); 2] =
    [("replica.fetch.wait.max.ms", "300000"), ("replica.lag.time.max.ms", "600000")];

pub fn from_rack(topic: &Topic, rack: &str, offset: i64) -> FetchRequest {
    fetch(topic, [(0, offset)]).with_rack_id(rack.to_owned().into())
}

fn ask(client: &mut Client, request: &FetchRequest) -> Result<PartitionData, ResponseError> {
    let partition = client.fetch_partitions(request).remove(0);
    outcome(partition.error_code, partition)
}

/// Where the broker sends such a reader, or -1.
pub fn preferred(client: &mut Client, request: &FetchRequest) -> i32 {
    ask(client, request).unwrap().preferred_read_replica.0
}

#[test]
fn leader_sends_a_consumer_to_the_follower_in_its_rack_and_serves_any_other() {
    let settings = [&[RACKS, SELECTOR][..], &PATIENT].concat();
    let cluster = TestCluster::start(Backend::Epoll, 1, 3, &settings);
    let (topic, mut leader) = (cluster.create_topic(&[1, 2], &[]), cluster.client(1));
    leader.produce(&topic, 0, batch(&["a"])).unwrap();

    let sent =
        ask(&mut leader, &from_rack(&topic, "rack-2", 0).with_max_wait_ms(i32::MAX)).unwrap();
    assert_eq!((sent.preferred_read_replica.0, sent.high_watermark), (2, 1));
    assert!(values(&sent).is_empty());
    // Its own rack, one with no replica, one with no broker, and none.
    for rack in ["rack-1", "rack-3", "elsewhere", ""] {
        let served = ask(&mut leader, &from_rack(&topic, rack, 0)).unwrap();
        assert_eq!((served.preferred_read_replica.0, values(&served)), (-1, vec!["a".into()]));
    }
    assert_eq!(ask(&mut leader, &from_rack(&topic, "rack-2", 9)).err(), Some(OffsetOutOfRange));
}

#[test]
fn rack_has_no_effect_without_the_selector() {
    let cluster = TestCluster::start(Backend::Epoll, 1, 2, &[RACKS]);
    let (topic, mut leader) = (cluster.create_topic(&[1, 2], &[]), cluster.client(1));
    leader.produce(&topic, 0, batch(&["a"])).unwrap();
    assert_eq!(values(&ask(&mut leader, &from_rack(&topic, "rack-2", 0)).unwrap()), ["a"]);
}

#[test]
fn follower_serves_each_record_once_it_is_committed_with_no_further_write() {
    let settings = [&[RACKS, SELECTOR][..], &PATIENT].concat();
    let cluster = TestCluster::start(Backend::Epoll, 1, 3, &settings);
    let (topic, mut leader) = (cluster.create_topic(&[1, 2, 3], &[]), cluster.client(1));
    // So that the followers' sessions have quiet partitions too.
    let _idle = [(); 3].map(|()| cluster.create_topic(&[1, 2, 3], &[]));
    let mut followers = [2, 3].map(|node| cluster.client(node));
    for offset in 0..20 {
        let request =
            from_rack(&topic, "rack-2", offset).with_min_bytes(1).with_max_wait_ms(i32::MAX);
        let asked = followers.each_mut().map(|it| it.send(&request));
        leader.produce(&topic, 0, batch(&[&offset.to_string()])).unwrap();
        for (follower, asked) in followers.iter_mut().zip(asked) {
            let response = follower.receive::<FetchRequest>(asked);
            assert_eq!(values(&response.responses[0].partitions[0]), [offset.to_string()]);
        }
    }
}

#[test]
fn follower_serves_nothing_that_is_not_committed_and_moves_no_consumer() {
    let settings = [&[RACKS, SELECTOR, NO_HAND_OVER][..], &PATIENT].concat();
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &settings);
    let topic = cluster.create_topic(&[1, 2, 3], &[]);
    cluster.client(1).produce(&topic, 0, batch(&["committed"])).unwrap();
    cluster.stop(3);
    write_to_leader(&mut cluster.client(1), &topic, "not yet").unwrap();
    let mut follower = cluster.client(2);
    let mut read = |offset| ask(&mut follower, &from_rack(&topic, "rack-2", offset));
    eventually("it has both", || read(2).ok().filter(|it| it.high_watermark == 1));
    assert_eq!(values(&read(0).unwrap()), ["committed"]);
    assert!(values(&read(1).unwrap()).is_empty());
    let beyond = follower.fetch_partitions(&from_rack(&topic, "rack-2", 3)).remove(0);
    assert_eq!(
        (beyond.error_code, beyond.preferred_read_replica.0),
        (OffsetNotAvailable.code(), 1)
    );
    assert_eq!(follower.fetch(&topic, 0, 0).err(), Some(NotLeaderOrFollower), "with no rack");
}

#[test]
fn follower_that_has_left_the_isr_is_not_chosen() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &[RACKS, SELECTOR]);
    let (topic, mut leader) = (cluster.create_topic(&[1, 2], &[]), cluster.client(1));
    leader.produce(&topic, 0, batch(&["a"])).unwrap();
    let request = from_rack(&topic, "rack-2", 0);
    cluster.stop(2);
    cluster.await_state(&topic, 1, &[1]);
    assert_eq!(values(&ask(&mut leader, &request).unwrap()), ["a"]);
    cluster.start_nodes(&[2]);
    eventually("it is chosen again", || (preferred(&mut leader, &request) == 2).then_some(()));
}

#[test]
fn follower_that_no_longer_hears_from_its_leader_sends_consumers_back() {
    let settings = [RACKS, SELECTOR, NO_HAND_OVER, ("broker.session.timeout.ms", "600000")];
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &settings);
    let (topic, mut follower) = (cluster.create_topic(&[2, 1], &[]), cluster.client(1));
    cluster.client(2).produce(&topic, 0, batch(&["a"])).unwrap();
    let mut read = || ask(&mut follower, &from_rack(&topic, "rack-1", 0));
    eventually("it serves", || read().ok().filter(|it| values(it) == ["a"]));
    cluster.stop(2);
    assert_eq!(eventually("it refuses", || read().err()), OffsetNotAvailable);
}

#[test]
fn follower_that_no_longer_fetches_is_not_chosen_though_it_is_in_the_isr() {
    let settings = [RACKS, SELECTOR, NO_HAND_OVER, ("broker.session.timeout.ms", "600000")];
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &settings);
    let (topic, mut leader) = (cluster.create_topic(&[1, 2], &[]), cluster.client(1));
    leader.produce(&topic, 0, batch(&["a"])).unwrap();
    let request = from_rack(&topic, "rack-2", 0);
    cluster.stop(2);
    eventually("the leader serves", || (preferred(&mut leader, &request) == -1).then_some(()));
    cluster.await_state(&topic, 1, &[1, 2]);
}
