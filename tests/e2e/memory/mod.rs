//! No request takes a broker past its stated memory, or keeps it from its heartbeats.
//!
//! `TAILRACE_MEMORY_ELEMENTS` sets how many elements each request has. The most is 262,000.

mod rig;
mod state;
mod table;

use std::collections::BTreeSet;

use kafka_protocol::messages::{ApiVersionsRequest, ListGroupsRequest, MetadataRequest};
use rig::{Frame, Rig};
use tailrace_kit::batches::batch;
use tailrace_kit::eventually;
use tailrace_kit::requests::fetch;
use tailrace_runtime::raise_open_file_limit;

const CONNECTIONS: usize = 40;

fn elements() -> usize {
    std::env::var("TAILRACE_MEMORY_ELEMENTS").map_or(3_000, |it| it.parse().unwrap())
}

#[test]
fn worst_request_of_every_api_stays_within_the_bounds() {
    let rig = Rig::start(elements());
    let mut client = rig.client();
    let topic = state::fill(&mut client);
    let rows = table::worst_requests(&topic, elements());
    let advertised = client.call_version(&ApiVersionsRequest::default(), 0).api_keys;
    assert_eq!(
        BTreeSet::from_iter(rows.iter().map(|it| it.key as i16)),
        BTreeSet::from_iter(advertised.iter().map(|it| it.api_key)),
    );
    for frame in &rows {
        rig.flood(frame, CONNECTIONS);
    }
    rig.stop();
}

#[test]
fn large_answers_that_nobody_reads_keep_no_other_client_waiting() {
    let rig = Rig::start(elements());
    let mut client = rig.client();
    let topic = state::fill(&mut client);
    let unread = rig.send_from(&table::unreadable(), CONNECTIONS);
    eventually("an answer is on its way", || unread.iter().any(rig::has_input).then_some(()));

    state::commit_offsets(&mut client, &topic);
    assert_eq!(client.describe(&topic.name).unwrap().partitions.len(), state::PARTITIONS as usize);
    assert_eq!(client.call(&ListGroupsRequest::default()).groups.len(), 4);
    assert!(!unread.iter().all(rig::has_input), "those came after all the large answers");
    rig.check("unread answers");
}

#[test]
fn waiting_fetches_stay_within_the_bounds_and_still_get_their_records() {
    const PARTITIONS: i32 = 2000;
    raise_open_file_limit();
    let rig = Rig::start(PARTITIONS as usize);
    let mut client = rig.client();
    let topic = client.create_topic(PARTITIONS, &[]);
    let request = fetch(&topic, (0..PARTITIONS).map(|index| (index, 0)));
    let request = request.with_min_bytes(1).with_max_wait_ms(600_000).with_session_epoch(0);
    let frame = Frame::of(&request, 12);
    let connections = (elements() / 10).min(1500);
    let waiting = rig.send_from(&frame, connections);
    // It queues for memory behind those of its shard.
    client.call_version(&request.clone().with_max_wait_ms(0), 12);
    rig.check("waiting fetches");

    assert_eq!(client.produce(&topic, 7, batch(&["news"])), Ok(0));
    rig::await_answers(waiting);
    let answer = client.call_version(&request, 12);
    assert!(answer.responses[0].partitions[7].records.as_ref().is_some_and(|it| !it.is_empty()));
    rig.check("woken fetches");
    rig.flood(&Frame::of(&MetadataRequest::default().with_topics(None), 12), CONNECTIONS);
    rig.stop();
}
