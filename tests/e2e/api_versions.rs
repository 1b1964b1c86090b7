//! ApiVersions, and what happens to versions that it does not list.

use kafka_protocol::ResponseError::{InvalidRequest, RebootstrapRequired, UnsupportedVersion};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use tailrace_kit::batches::batch;
use tailrace_kit::{Backend, Client, TestBroker, on_both_backends, outcome, requests};
use tailrace_protocol::client::{decode_response, encode_request, spoken_versions};

on_both_backends!(
    every_version_lists_the_same_apis,
    every_version_that_we_can_encode_is_advertised,
    nothing_else_is_advertised,
    produce_is_advertised_from_v0_and_served_from_v3,
    too_new_a_version_gets_a_v0_error_and_keeps_the_connection,
    malformed_software_name_is_refused,
    client_that_meant_another_node_is_sent_back_to_its_bootstrap_servers,
);

fn request(software: &'static str) -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(software.into())
        .with_client_software_version("1.0".into())
}

fn every_version_lists_the_same_apis(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let newest = client.call(&request("tests"));
    for version in client.versions::<ApiVersionsRequest>() {
        let response = client.call_version(&request("tests"), version);
        assert_eq!((response.error_code, response.throttle_time_ms), (0, 0), "v{version}");
        assert_eq!(response.api_keys, newest.api_keys, "v{version}");
    }
}

/// Each API that is served, with the versions that `client` shares and the ones it can encode.
fn served(client: &Client) -> Vec<(i16, [i16; 2], [i16; 2])> {
    fn row<R: Request>(client: &Client) -> (i16, [i16; 2], [i16; 2]) {
        let spoken = spoken_versions::<R>();
        (R::KEY, client.versions::<R>().into_inner().into(), [spoken.min, spoken.max])
    }
    vec![
        row::<ProduceRequest>(client),
        row::<FetchRequest>(client),
        row::<ListOffsetsRequest>(client),
        row::<MetadataRequest>(client),
        row::<ApiVersionsRequest>(client),
        row::<CreateTopicsRequest>(client),
        row::<DeleteTopicsRequest>(client),
        row::<InitProducerIdRequest>(client),
        row::<OffsetForLeaderEpochRequest>(client),
        row::<DescribeClusterRequest>(client),
        row::<HeartbeatRequest>(client),
        row::<OffsetCommitRequest>(client),
        row::<OffsetFetchRequest>(client),
        row::<OffsetDeleteRequest>(client),
        row::<FindCoordinatorRequest>(client),
        row::<JoinGroupRequest>(client),
        row::<SyncGroupRequest>(client),
        row::<LeaveGroupRequest>(client),
        row::<ListGroupsRequest>(client),
        row::<DescribeGroupsRequest>(client),
        row::<DeleteGroupsRequest>(client),
        row::<ConsumerGroupHeartbeatRequest>(client),
        row::<ConsumerGroupDescribeRequest>(client),
        row::<ShareGroupHeartbeatRequest>(client),
        row::<ShareGroupDescribeRequest>(client),
        row::<ShareFetchRequest>(client),
        row::<ShareAcknowledgeRequest>(client),
        row::<InitializeShareGroupStateRequest>(client),
        row::<ReadShareGroupStateRequest>(client),
        row::<WriteShareGroupStateRequest>(client),
        row::<DeleteShareGroupStateRequest>(client),
        row::<ReadShareGroupStateSummaryRequest>(client),
        row::<DescribeShareGroupOffsetsRequest>(client),
        row::<AlterShareGroupOffsetsRequest>(client),
        row::<DeleteShareGroupOffsetsRequest>(client),
        row::<CreatePartitionsRequest>(client),
        row::<DeleteRecordsRequest>(client),
        row::<DescribeTopicPartitionsRequest>(client),
        row::<DescribeLogDirsRequest>(client),
        row::<DescribeConfigsRequest>(client),
        row::<AlterConfigsRequest>(client),
        row::<IncrementalAlterConfigsRequest>(client),
        row::<ListConfigResourcesRequest>(client),
        row::<DescribeClientQuotasRequest>(client),
        row::<AlterClientQuotasRequest>(client),
        row::<SaslHandshakeRequest>(client),
        row::<SaslAuthenticateRequest>(client),
        row::<DescribeUserScramCredentialsRequest>(client),
        row::<AlterUserScramCredentialsRequest>(client),
        row::<DescribeAclsRequest>(client),
        row::<CreateAclsRequest>(client),
        row::<DeleteAclsRequest>(client),
        row::<AlterReplicaLogDirsRequest>(client),
        row::<ElectLeadersRequest>(client),
        row::<AlterPartitionReassignmentsRequest>(client),
        row::<ListPartitionReassignmentsRequest>(client),
        row::<DescribeQuorumRequest>(client),
        row::<UnregisterBrokerRequest>(client),
        row::<UpdateFeaturesRequest>(client),
        row::<AddPartitionsToTxnRequest>(client),
        row::<AddOffsetsToTxnRequest>(client),
        row::<EndTxnRequest>(client),
        row::<WriteTxnMarkersRequest>(client),
        row::<TxnOffsetCommitRequest>(client),
        row::<DescribeProducersRequest>(client),
        row::<DescribeTransactionsRequest>(client),
        row::<ListTransactionsRequest>(client),
    ]
}

fn every_version_that_we_can_encode_is_advertised(backend: Backend) {
    let broker = TestBroker::any(backend);
    for (key, shared, encodable) in served(&broker.client()) {
        assert_eq!(shared, encodable, "API {key}");
    }
}

fn nothing_else_is_advertised(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[]);
    let mut client = broker.client();
    let advertised = client.call(&request("tests")).api_keys;
    let mut advertised: Vec<_> = advertised.iter().map(|a| (a.api_key, a.max_version)).collect();
    advertised.sort_unstable();
    let mut tested: Vec<_> = served(&client).iter().map(|&(key, _, [_, max])| (key, max)).collect();
    // The client stops before the version of each that names topics by id.
    let by_id = [OffsetCommitRequest::KEY, OffsetFetchRequest::KEY, TxnOffsetCommitRequest::KEY];
    tested.iter_mut().filter(|it| by_id.contains(&it.0)).for_each(|it| it.1 += 1);
    tested.sort_unstable();
    assert_eq!(advertised, tested);
}

fn produce_is_advertised_from_v0_and_served_from_v3(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 1);
    let apis = client.call(&request("tests")).api_keys;
    let produce = apis.iter().find(|api| api.api_key == ProduceRequest::KEY).unwrap();
    assert_eq!(produce.min_version, 0);

    let request = requests::produce(&topic, [(0, batch(&["old"]))]);
    for version in 0..3_i16 {
        let mut frame = encode_request(&request, 3, 1, StrBytes::default()).unwrap();
        frame[6..8].copy_from_slice(&version.to_be_bytes());
        let mut old = broker.client();
        old.send_raw(&frame).unwrap();
        assert!(old.is_closed(), "v{version}");
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

fn too_new_a_version_gets_a_v0_error_and_keeps_the_connection(backend: Backend) {
    let broker = TestBroker::any(backend);
    let mut client = broker.client();
    let mut frame = encode_request(&request("tests"), 4, 77, StrBytes::default()).unwrap();
    frame[6..8].copy_from_slice(&99_i16.to_be_bytes());
    client.send_raw(&frame).unwrap();

    let frame = client.receive_frame().unwrap();
    let (correlation_id, refusal) = decode_response::<ApiVersionsRequest>(frame, 0).unwrap();
    assert_eq!((correlation_id, refusal.error_code), (77, UnsupportedVersion.code()));
    let mut own_range = client.call(&request("tests")).api_keys;
    own_range.retain(|api| api.api_key == ApiVersionsRequest::KEY);
    assert_eq!(refusal.api_keys, own_range);
}

fn malformed_software_name_is_refused(backend: Backend) {
    let broker = TestBroker::any(backend);
    for software in ["", "two words", "-dash"] {
        let response = broker.client().call(&request(software));
        assert_eq!(outcome(response.error_code, ()), Err(InvalidRequest), "{software:?}");
    }
}

fn client_that_meant_another_node_is_sent_back_to_its_bootstrap_servers(backend: Backend) {
    let broker = TestBroker::any(backend);
    let own = broker.client().call(&DescribeClusterRequest::default()).cluster_id;
    let ask = |cluster: &StrBytes, node| {
        let request = request("tests").with_cluster_id(Some(cluster.clone())).with_node_id(node);
        outcome(broker.client().call(&request).error_code, ())
    };
    assert_eq!(ask(&own, 1), Ok(()));
    assert_eq!([ask(&own, 2), ask(&"other".into(), 1)], [Err(RebootstrapRequired); 2]);
}
