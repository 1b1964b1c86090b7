//! The feature level, in clusters where some nodes say that they support only the first.

use futures_util::future::join_all;
use kafka_protocol::ResponseError::{InvalidConfig, InvalidUpdateVersion, UnsupportedVersion};
use tailrace_metadata::{
    Command, ConfigChange, ConfigOwner, FeatureLevel, Image, NewTopic, Refusal,
};

use super::lifecycle::register;
use super::network::{Disk, Network, eventually};
use super::new_topic;
use crate::{Cluster, ClusterError, Setup};

const OLD: FeatureLevel = FeatureLevel::FIRST;
const NEW: FeatureLevel = FeatureLevel::NEWEST;
const THREE: &[i32] = &[1, 2, 3];

async fn start(
    network: &Network,
    node: i32,
    voters: &[i32],
    supported_level: FeatureLevel,
) -> Result<(), ClusterError> {
    let setup = network.setup(node, &network.disk(node), voters).await;
    let cluster = Cluster::open(Setup { supported_level, ..setup }).await.unwrap();
    network.plug_in(cluster, node).join().await
}

async fn raise(cluster: &Cluster, level: FeatureLevel) -> Result<(), Refusal> {
    Ok(cluster.raise_feature_level(level, false).await?)
}

/// Waits until these are all that keep the level from rising.
async fn await_obstacles(cluster: &Cluster, obstacles: &str) {
    eventually(async || {
        let refusal = raise(cluster, NEW).await.unwrap_err();
        let is_expected = refusal.message.contains(&format!(": {obstacles}. "));
        (refusal.code == InvalidUpdateVersion && is_expected).then_some(())
    })
    .await;
}

fn durability() -> ConfigChange {
    let configs = [("tailrace.durability".into(), "buffered".into())].into();
    ConfigChange { owner: ConfigOwner::Cluster, configs }
}

async fn set_durability(cluster: &Cluster, validate_only: bool) -> Result<(), Refusal> {
    let plan = |_: &Image| vec![Ok(durability())];
    cluster.change_configs(plan, validate_only).await.remove(0).map(drop)
}

#[tokio::test]
async fn new_cluster_starts_at_the_newest_level_and_refuses_an_older_node() {
    let network = Network::of(THREE).await;
    assert!(THREE.iter().all(|&node| network.node(node).feature_level() == NEW));
    network.wipe(3).await;
    let voter_and_broker = [3, 4].map(|node| start(&network, node, THREE, OLD));
    for (node, joined) in (3..).zip(join_all(voter_and_broker).await) {
        let error = joined.unwrap_err().to_string();
        let why = format!("level {NEW}, and the release on node {node} supports only level 1");
        assert!(error.contains(&why), "{error}");
        assert_eq!(network.node(node).image().version(), 0, "it was sent metadata");
    }
}

#[tokio::test]
async fn level_rises_only_when_asked_and_every_voter_and_broker_runs_and_supports_it() {
    let network = Network::default();
    let founders = [(1, NEW), (2, NEW), (3, OLD)];
    let started = join_all(founders.map(|(node, level)| start(&network, node, THREE, level)));
    started.await.into_iter().for_each(Result::unwrap);
    start(&network, 4, THREE, OLD).await.unwrap();
    register(&network.node(network.leader().await), 4).await;
    let asked = network.node(2);
    assert_eq!(asked.feature_level(), OLD);

    network.stop(3).await;
    await_obstacles(&asked, "node 3 is not running, node 4 supports only level 1").await;
    network.stop(4).await;
    start(&network, 3, THREE, NEW).await.unwrap();
    await_obstacles(&asked, "node 4 is not running").await;
    start(&network, 4, THREE, NEW).await.unwrap();
    eventually(async || asked.raise_feature_level(NEW, true).await.ok()).await;
    assert_eq!(set_durability(&asked, false).await.unwrap_err().code, InvalidConfig);
    assert_eq!(asked.feature_level(), OLD);

    eventually(async || raise(&asked, NEW).await.ok()).await;
    assert_eq!(asked.feature_level(), NEW);
    eventually(async || set_durability(&network.node(4), false).await.ok()).await;
    for level in [OLD, FeatureLevel(NEW.0 + 1)] {
        assert_eq!(raise(&asked, level).await.unwrap_err().code, InvalidUpdateVersion);
    }

    // A voter that goes back all the same is kept out.
    network.stop(3).await;
    let error = start(&network, 3, THREE, OLD).await.unwrap_err().to_string();
    assert!(error.contains("node 3 supports only level 1"), "{error}");
}

#[tokio::test]
async fn nothing_new_is_sent_to_an_older_leader_or_logged_below_its_level() {
    let network = Network::default();
    start(&network, 1, &[1], OLD).await.unwrap();
    start(&network, 2, &[1], NEW).await.unwrap();
    let (leader, broker) = (network.node(1), network.node(2));
    register(&leader, 2).await;
    let refusal = raise(&broker, NEW).await.unwrap_err();
    assert_eq!(refusal.code, UnsupportedVersion);
    assert!(refusal.message.contains("node 1 supports only level 1"), "{refusal}");

    let buffered = NewTopic { configs: durability().configs, ..new_topic("buffered", 1) };
    let created = broker.create_topics(vec![buffered, new_topic("plain", 1)], false).await;
    let codes = created.into_iter().map(|it| it.map(drop).map_err(|refusal| refusal.code));
    assert_eq!(Vec::from_iter(codes), [Err(InvalidConfig), Ok(())]);

    let version = leader.image().version();
    let command = Command::SetConfigs { changes: vec![durability()], expected: Vec::new() };
    for node in [&leader, &broker] {
        assert_eq!(set_durability(node, true).await.unwrap_err().code, InvalidConfig);
        assert!(matches!(node.write(command.clone()).await, Err(ClusterError::Refused(_))));
    }
    assert_eq!(leader.image().version(), version);
}

#[tokio::test]
async fn lone_broker_keeps_its_level_until_a_new_setting_is_stored() {
    let disk = Disk::new();
    let open = async |supported_level| {
        let cluster = Cluster::open(Setup { supported_level, ..disk.alone(1) }).await.unwrap();
        cluster.join().await.unwrap();
        cluster
    };
    open(OLD).await.shutdown().await.unwrap();
    let cluster = open(NEW).await;
    register(&cluster, 1).await;
    cluster.create_topics(vec![new_topic("plain", 1)], false).await.remove(0).unwrap();
    let invalid = NewTopic { configs: durability().configs, ..new_topic("invalid", 0) };
    cluster.create_topics(vec![invalid], false).await.remove(0).unwrap_err();
    set_durability(&cluster, true).await.unwrap();
    assert_eq!(cluster.feature_level(), OLD);

    set_durability(&cluster, false).await.unwrap();
    cluster.shutdown().await.unwrap();
    let cluster = open(NEW).await;
    assert_eq!(cluster.feature_level(), FeatureLevel::DURABILITY);
    assert!(cluster.image().has(&durability()));
    cluster.shutdown().await.unwrap();
}
