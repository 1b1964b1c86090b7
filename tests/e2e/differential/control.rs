//! Scripts for elections, reassignments and the quorum, as far as one node can show them.

use kafka_protocol::messages::*;
use tailrace_kit::requests::name;

use super::side::Side;
use crate::control::*;

pub fn elections(side: &mut Side) {
    let (topic, missing) = (side.topic("led", 2, &[]), side.missing_topic());
    side.sweep("preferred", 0, &election(PREFERRED, &topic, &[1, 0, 1, 2, -1]));
    side.sweep("unclean", 1, &election(UNCLEAN, &topic, &[0]));
    side.sweep("unknown kind", 1, &election(2, &topic, &[0]));
    side.sweep("missing", 0, &election(PREFERRED, &missing, &[0]));
    side.sweep("no partitions", 0, &election(PREFERRED, &topic, &[]));
    side.sweep("no topics", 0, &ElectLeadersRequest::default());
    for version in side.versions::<ElectLeadersRequest>() {
        let all = ElectLeadersRequest::default().with_topic_partitions(None);
        side.ask_tidied("all", version, &all, |side, response| {
            response.replica_election_results.retain(|it| side.owns(&it.topic));
        });
    }
}

pub fn reassignments(side: &mut Side) {
    let (topic, missing) = (side.topic("moved", 2, &[]), side.missing_topic());
    let cases: [(&str, i32, Option<&[i32]>); 7] = [
        ("same", 0, Some(&[1])),
        ("cancel", 0, None),
        ("empty", 0, Some(&[])),
        ("twice", 0, Some(&[1, 1])),
        ("unknown broker", 0, Some(&[1, 9])),
        ("negative broker", 0, Some(&[-1])),
        ("unknown partition", 2, Some(&[1])),
    ];
    for (label, index, replicas) in cases {
        let request = reassignment(&topic, &[(index, replicas), (1, Some(&[1]))]);
        side.sweep(label, 0, &request);
        let request = request.with_allow_replication_factor_change(false);
        side.sweep(&format!("{label}, at the same size"), 1, &request);
    }
    side.sweep("missing", 0, &reassignment(&missing, &[(0, Some(&[1])), (1, None)]));
    side.sweep("no partitions", 0, &reassignment(&topic, &[]));
    side.sweep("no topics", 0, &AlterPartitionReassignmentsRequest::default());

    let dir = side.client.call(&DescribeLogDirsRequest::default()).results.remove(0).log_dir;
    side.sweep("same directory", 1, &relocation(&dir, &topic, &[1, 0, 0, 2]));
    side.sweep("unknown directory", 1, &relocation("/nowhere", &topic, &[0, 2]));
    side.sweep("directory of missing", 1, &relocation(&dir, &missing, &[0]));
    side.sweep("directory of nothing", 1, &relocation(&dir, &topic, &[]));

    side.sweep("list", 0, &listing(&topic, &[0, 2]));
    side.sweep("list missing", 0, &listing(&missing, &[0]));
    side.sweep("list all", 0, &ListPartitionReassignmentsRequest::default().with_topics(None));
}

pub fn members(side: &mut Side) {
    for version in side.versions::<DescribeQuorumRequest>() {
        side.ask_tidied("quorum", version, &quorum(), |_, response| {
            // How far each log has come, and when, is its own affair.
            let partition = &mut response.topics[0].partitions[0];
            partition.leader_epoch = partition.leader_epoch.signum();
            partition.high_watermark = partition.high_watermark.signum();
            for it in &mut partition.current_voters {
                it.log_end_offset = it.log_end_offset.signum();
                it.last_fetch_timestamp = it.last_fetch_timestamp.signum();
                it.last_caught_up_timestamp = it.last_caught_up_timestamp.signum();
                if !it.replica_directory_id.is_nil() {
                    it.replica_directory_id = uuid::Uuid::max();
                }
            }
        });
    }
    let (mut other_topic, mut other_partition, mut twice) = (quorum(), quorum(), quorum());
    other_topic.topics[0].topic_name = name("other");
    other_partition.topics[0].partitions[0].partition_index = 1;
    twice.topics.extend(quorum().topics);
    side.sweep("other topic", 0, &other_topic);
    side.sweep("other partition", 0, &other_partition);
    side.sweep("twice", 0, &twice);
    side.sweep("nothing", 0, &DescribeQuorumRequest::default());

    side.sweep("unregister unknown", 0, &unregistration(9));
    side.sweep("unregister negative", 0, &unregistration(-1));

    side.sweep("same level", 0, &feature_update(&[("transaction.version", 2)]));
    side.sweep("unsupported level", 0, &feature_update(&[("transaction.version", 99)]));
    side.sweep("same group level", 0, &feature_update(&[("group.version", 1)]));
    side.sweep("unsupported group level", 0, &feature_update(&[("group.version", 99)]));
    side.sweep("unknown feature", 0, &feature_update(&[("unknown", 1)]));
    side.sweep("no features", 0, &feature_update(&[]));
}
