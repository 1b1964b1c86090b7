//! What a consumer sees of transactions.

use std::collections::HashSet;

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, GroupId};
use tailrace_engine::Batch;
use tailrace_kit::batches::whole;
use tailrace_kit::requests::{self, LATEST};
use tailrace_kit::{Client, Topic, eventually, outcome};

use super::calls::patiently;
use crate::acls::table::offsets;
use crate::groups::calls::Outcome;

const READ_COMMITTED: i8 = 1;

pub fn request(topic: &Topic, partition: i32, offset: i64) -> FetchRequest {
    requests::fetch(topic, [(partition, offset)]).with_isolation_level(READ_COMMITTED)
}

#[track_caller]
pub fn fetch(client: &mut Client, topic: &Topic, partition: i32, offset: i64) -> PartitionData {
    let fetched = patiently(|| {
        let data = client.fetch_partitions(&request(topic, partition, offset)).remove(0);
        outcome(data.error_code, data)
    });
    fetched.unwrap()
}

/// A batch's one value, or what kind of marker it is.
fn content(batch: &Batch) -> String {
    let records = batch.records().unwrap();
    let record = records.iter().next().unwrap().unwrap();
    match (batch.header().is_control(), record.key) {
        (true, Some([0, 0, 0, 0])) => "ABORT".into(),
        (true, Some([0, 0, 0, 1])) => "COMMIT".into(),
        (true, key) => panic!("a marker has the key {key:?}"),
        (false, _) => String::from_utf8(record.value.unwrap().to_vec()).unwrap(),
    }
}

pub fn contents(data: &PartitionData) -> Vec<String> {
    whole(data).iter().map(content).collect()
}

/// All of a short log, whether committed or not.
#[track_caller]
pub fn log(client: &mut Client, topic: &Topic, partition: i32) -> Vec<String> {
    contents(&client.fetch(topic, partition, 0).unwrap())
}

/// The producer and the first offset of each aborted transaction, in the order given.
#[track_caller]
pub fn aborts(data: &PartitionData) -> Vec<(i64, i64)> {
    let listed = data.aborted_transactions.as_ref().expect("a list of aborted transactions");
    listed.iter().map(|it| (it.producer_id.0, it.first_offset)).collect()
}

/// What a `read_committed` consumer delivers from `offset` on. Like one, it judges each response by
/// the list in that response alone, and relies on the list's order.
#[track_caller]
pub fn committed(
    client: &mut Client,
    topic: &Topic,
    partition: i32,
    mut offset: i64,
) -> Vec<String> {
    let mut values = Vec::new();
    loop {
        let data = fetch(client, topic, partition, offset);
        if offset >= data.last_stable_offset {
            assert!(whole(&data).is_empty());
            return values;
        }
        let (mut listed, mut aborting) = (aborts(&data).into_iter().peekable(), HashSet::new());
        for batch in whole(&data) {
            let header = batch.header();
            while let Some((id, _)) = listed.next_if(|it| it.1 <= header.last_offset().0) {
                aborting.insert(id);
            }
            if header.is_control() {
                aborting.remove(&header.producer_id());
            } else if !(header.is_transactional() && aborting.contains(&header.producer_id())) {
                values.push(content(&batch));
            }
            offset = header.last_offset().0 + 1;
            assert!(offset <= data.last_stable_offset);
        }
        if whole(&data).is_empty() {
            // The records are on their way from a remote store.
            let waiting = request(topic, partition, offset).with_max_wait_ms(requests::FOREVER_MS);
            assert!(!whole(&client.fetch_partitions(&waiting)[0]).is_empty());
        }
    }
}

/// ListOffsets for a `read_committed` consumer.
pub fn find(client: &mut Client, topic: &Topic, partition: i32, timestamp: i64) -> Outcome<i64> {
    let request =
        requests::list_offsets(topic, partition, timestamp).with_isolation_level(READ_COMMITTED);
    let found = client.call(&request).topics.remove(0).partitions.remove(0);
    outcome(found.error_code, found.offset)
}

/// Waits until partition 0's last stable offset is `offset`.
#[track_caller]
pub fn await_stable(client: &mut Client, topic: &Topic, offset: i64) {
    eventually(&format!("the last stable offset is {offset}"), || {
        (find(client, topic, 0, LATEST) == Ok(offset)).then_some(())
    });
}

/// A group's offset in partition 0.
pub fn position(
    client: &mut Client,
    group: &GroupId,
    topic: &Topic,
    needs_stable: bool,
) -> Outcome<i64> {
    let request = offsets(group, Some(&topic.name), 9).with_require_stable(needs_stable);
    patiently(|| {
        let group = client.call_version(&request, 9).groups.remove(0);
        outcome(group.error_code, ())?;
        let partition = &group.topics[0].partitions[0];
        outcome(partition.error_code, partition.committed_offset)
    })
}
