//! With nothing set, a cluster keeps what it has acknowledged, and a broker exposes nothing.

use std::net::{Ipv4Addr, TcpListener};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    CreateAclsRequest, DescribeConfigsRequest, FindCoordinatorRequest,
    IncrementalAlterConfigsRequest, TopicName,
};
use tailrace_kit::batches::batch;
use tailrace_kit::requests::{create_topics, metadata, name, new_topic, unique_name};
use tailrace_kit::{
    Backend, Client, TestBroker, TestCluster, Topic, eventually, on_both_backends, outcome,
};
use tailrace_server::Broker;

on_both_backends!(
    topic_gets_three_replicas_and_needs_two,
    topic_gets_a_replica_on_each_of_fewer_brokers,
    topic_made_while_the_cluster_forms_waits_for_its_brokers,
    set_values_keep_their_meaning,
    first_answer_of_a_starting_broker_names_it,
    broker_without_its_authorizer_does_not_serve_acls,
    broker_without_an_authorizer_stops_at_the_first_acl,
    cordon_is_refused,
);

const AUTHORIZER: (&str, &str) =
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
const ANYONE_IS_SUPER: (&str, &str) = ("super.users", "User:ANONYMOUS");

/// With the number of replicas that it got.
fn create(client: &mut Client) -> Result<(Topic, i16), ResponseError> {
    let wanted = new_topic(&unique_name(), -1, &[]).with_replication_factor(-1);
    let it = client.call(&create_topics([wanted])).topics.remove(0);
    outcome(it.error_code, (Topic { name: it.name, id: it.topic_id }, it.replication_factor))
}

fn min_isr(client: &mut Client, topic: &TopicName) -> String {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(topic.0.clone())
        .with_configuration_keys(Some(vec!["min.insync.replicas".into()]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    eventually("the topic is described", || {
        Some(client.call(&request).results.remove(0).configs.pop()?.value?.to_string())
    })
}

fn topic_gets_three_replicas_and_needs_two(backend: Backend) {
    // Only the first votes, so the quorum outlives the others.
    let mut cluster = TestCluster::start(backend, 1, 4, &[]);
    let mut client = cluster.client(1);
    let (topic, replicas) = create(&mut client).unwrap();
    assert_eq!((replicas, min_isr(&mut client, &topic.name).as_str()), (3, "2"));
    client.call(&FindCoordinatorRequest::default().with_coordinator_keys(vec!["group".into()]));
    assert_eq!(min_isr(&mut client, &name("__consumer_offsets")), "2");

    let [trio, pair] = [&[1, 2, 3][..], &[1, 2]].map(|nodes| cluster.create_topic(nodes, &[]));
    cluster.stop(3);
    cluster.await_state(&trio, 1, &[1, 2]);
    assert_eq!(client.produce(&trio, 0, batch(&["on two"])), Ok(0));
    cluster.stop(2);
    cluster.await_state(&trio, 1, &[1]);
    let refused = client.produce(&trio, 0, batch(&["on one"]));
    assert_eq!(refused, Err(ResponseError::NotEnoughReplicas));
    assert_eq!(client.produce(&pair, 0, batch(&["on one"])), Ok(0));
}

fn topic_gets_a_replica_on_each_of_fewer_brokers(backend: Backend) {
    let cluster = TestCluster::start(backend, 2, 2, &[]);
    let (topic, replicas) = create(&mut cluster.client(2)).unwrap();
    assert_eq!((replicas, min_isr(&mut cluster.client(2), &topic.name).as_str()), (2, "1"));
    assert_eq!(create(&mut TestBroker::embedded(backend, &[]).client()).unwrap().1, 1);
}

fn topic_made_while_the_cluster_forms_waits_for_its_brokers(backend: Backend) {
    let mut cluster = TestCluster::start(backend, 1, 2, &[]);
    let mut client = cluster.client(2);
    let wanted = new_topic(&unique_name(), -1, &[]).with_replication_factor(-1);
    let asked = client.send(&create_topics([wanted]));
    cluster.start_nodes(&[3]);
    let created = client.receive::<kafka_protocol::messages::CreateTopicsRequest>(asked);
    assert_eq!((created.topics[0].error_code, created.topics[0].replication_factor), (0, 3));
}

fn set_values_keep_their_meaning(backend: Backend) {
    let settings = [("default.replication.factor", "2"), ("min.insync.replicas", "1")];
    let mut cluster = TestCluster::start(backend, 1, 3, &settings);
    let mut client = cluster.client(1);
    assert_eq!(create(&mut client).unwrap().1, 2);
    let topic = cluster.create_topic(&[1, 2, 3], &[]);
    [2, 3].into_iter().for_each(|node| cluster.stop(node));
    cluster.await_state(&topic, 1, &[1]);
    assert_eq!(client.produce(&topic, 0, batch(&["on one"])), Ok(0));
}

fn first_answer_of_a_starting_broker_names_it(backend: Backend) {
    let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    let held = [(); 2].map(|()| TcpListener::bind((host, 0)).unwrap());
    let [clients, quorum] = held.map(|it| it.local_addr().unwrap());
    let directory = tempfile::tempdir().unwrap();
    for _start in 0..3 {
        let builder = Broker::builder()
            .data_dir(directory.path())
            .set("tailrace.io.backend", backend.name())
            .set("listeners", format!("PLAINTEXT://{clients},CONTROLLER://{quorum}"))
            .set("controller.listener.names", "CONTROLLER")
            .set("controller.quorum.voters", format!("1@{quorum}"));
        let starting = std::thread::spawn(|| builder.start().unwrap());
        let mut client = loop {
            match Client::try_connect(&clients.to_string()) {
                Ok(client) => break client,
                Err(_) if !starting.is_finished() => std::thread::yield_now(),
                Err(_) => break Client::connect(&clients.to_string()),
            }
        };
        let answer = client.call(&metadata(&[]));
        assert_eq!((answer.brokers.len(), answer.controller_id.0), (1, 1));
        drop(client);
        starting.join().unwrap().shutdown().unwrap();
    }
}

fn deny_reading(client: &mut Client) {
    let acl = AclCreation::default()
        .with_resource_type(2)
        .with_resource_name("*".into())
        .with_resource_pattern_type(3)
        .with_principal("User:*".into())
        .with_host("*".into())
        .with_operation(3)
        .with_permission_type(2);
    let created = client.call(&CreateAclsRequest::default().with_creations(vec![acl]));
    assert_eq!(created.results[0].error_code, 0);
}

fn broker_without_its_authorizer_does_not_serve_acls(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let start = |settings: &[(&str, &str)]| {
        let builder = Broker::builder().data_dir(directory.path()).listen("127.0.0.1:0");
        let builder = builder.set("tailrace.io.backend", backend.name());
        settings.iter().fold(builder, |builder, (key, value)| builder.set(*key, value)).start()
    };
    let guarded = start(&[AUTHORIZER, ANYONE_IS_SUPER]).unwrap();
    deny_reading(&mut Client::connect(&guarded.bootstrap_servers()));
    guarded.shutdown().unwrap();

    let refusal = start(&[]).unwrap_err().to_string();
    assert!(refusal.contains("has ACLs") && refusal.contains(AUTHORIZER.1), "{refusal}");
    start(&[("tailrace.acls.run.open", "true")]).unwrap().shutdown().unwrap();
}

fn broker_without_an_authorizer_stops_at_the_first_acl(backend: Backend) {
    let cluster = TestCluster::start(backend, 1, 1, &[AUTHORIZER, ANYONE_IS_SUPER]);
    let open = Broker::builder()
        .data_dir(cluster.data_dir(2))
        .set("controller.listener.names", "CONTROLLER")
        .listen("127.0.0.1:0")
        .set("node.id", 2)
        .set("process.roles", "broker")
        .set("controller.quorum.voters", cluster.voters())
        .start()
        .unwrap();
    deny_reading(&mut cluster.client(1));
    eventually("the open broker stops", || (!open.is_running()).then_some(()));
    assert!(open.shutdown().unwrap_err().to_string().contains("has ACLs"));
}

fn cordon_is_refused(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let edit = AlterableConfig::default()
        .with_name("cordoned.log.dirs".into())
        .with_value(Some("*".into()));
    let resource = AlterConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name("1".into())
        .with_configs(vec![edit]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let answer = broker.client().call(&request).responses.remove(0);
    assert_eq!(outcome(answer.error_code, ()), Err(ResponseError::InvalidRequest));
    assert!(answer.error_message.unwrap().contains("cannot be honoured"));
}
