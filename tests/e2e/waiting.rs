//! A request that waits for its group must not outlast its client.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{
    DescribeGroupsRequest, FindCoordinatorRequest, GroupId, JoinGroupRequest,
};
use tailrace_kit::requests::FOREVER_MS;
use tailrace_kit::{Backend, TestBroker, eventually, on_both_backends};

on_both_backends!(client_that_closes_during_a_join_frees_its_connection);

fn client_that_closes_during_a_join_frees_its_connection(backend: Backend) {
    let delay = FOREVER_MS.to_string();
    let broker = TestBroker::embedded(
        backend,
        &[("max.connections", "1"), ("group.initial.rebalance.delay.ms", &delay)],
    );
    let (mut client, group) = (broker.client(), GroupId("slow".into()));
    let describe = DescribeGroupsRequest::default().with_groups(vec![group.clone()]);
    eventually("the coordinator is ready", || {
        client
            .call(&FindCoordinatorRequest::default().with_coordinator_keys(vec![group.0.clone()]));
        (client.call_version(&describe, 5).groups[0].error_code == 0).then_some(())
    });
    let join = JoinGroupRequest::default()
        .with_group_id(group)
        .with_group_instance_id(Some("only".into()))
        .with_session_timeout_ms(FOREVER_MS)
        .with_rebalance_timeout_ms(FOREVER_MS)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("range".into())]);
    client.send(&join);
    assert!(client.stays_silent());
    drop(client);

    // It is served only once the first connection is gone.
    assert_eq!(broker.client().call_version(&describe, 5).groups[0].error_code, 0);
}
