//! The answers to requests that fail at their gate in `needs`.

use indexmap::IndexSet;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use tailrace_protocol::wire::Request;

use super::permit::denial;
use super::response::{Hangup, Outgoing, ReplyTo};
use super::{acls, control, groups, replica_dirs, transactions};

pub fn answer(to: ReplyTo, request: Request, error: ResponseError) -> Result<Outgoing, Hangup> {
    let (mut out, code, refusal) = (Outgoing::default(), error.code(), denial(error));
    let message = Some(StrBytes::from(refusal.message.clone()));
    /// Answers with nothing but the code.
    macro_rules! bare {
        ($response:ident) => {
            out.push(to, &$response::default().with_error_code(code))
        };
    }
    match request {
        Request::SyncGroup(_) => bare!(SyncGroupResponse),
        Request::Heartbeat(_) => bare!(HeartbeatResponse),
        Request::LeaveGroup(_) => bare!(LeaveGroupResponse),
        Request::OffsetDelete(_) => bare!(OffsetDeleteResponse),
        Request::DescribeLogDirs(_) => bare!(DescribeLogDirsResponse),
        Request::ListConfigResources(_) => bare!(ListConfigResourcesResponse),
        Request::AddOffsetsToTxn(_) => bare!(AddOffsetsToTxnResponse),
        Request::EndTxn(_) => bare!(EndTxnResponse),
        Request::AddPartitionsToTxn(it) => {
            out.push(to, &transactions::refuse_add(it, to.version, error))
        }
        Request::TxnOffsetCommit(it) => out.push(to, &groups::refuse_staging(it, error)),
        Request::InitProducerId(_) => {
            let response = InitProducerIdResponse::default().with_error_code(code);
            out.push(to, &response.with_producer_id(ProducerId(-1)).with_producer_epoch(-1))
        }
        Request::JoinGroup(_) => {
            let response = JoinGroupResponse::default().with_error_code(code);
            out.push(to, &response.with_protocol_name((to.version < 7).then(Default::default)))
        }
        Request::OffsetCommit(it) => {
            let topics = it.topics.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|it| {
                    OffsetCommitResponsePartition::default()
                        .with_partition_index(it.partition_index)
                        .with_error_code(code)
                });
                let response = OffsetCommitResponseTopic::default();
                response.with_partitions(partitions.collect()).with_name(topic.name)
            });
            out.push(to, &OffsetCommitResponse::default().with_topics(topics.collect()))
        }
        Request::DescribeClientQuotas(_) => {
            let response = DescribeClientQuotasResponse::default().with_error_code(code);
            out.push(to, &response.with_error_message(message).with_entries(None))
        }
        Request::AlterClientQuotas(it) => {
            let entries = it.entries.into_iter().map(|entry| {
                let entity = entry.entity.into_iter().map(|it| {
                    alter_client_quotas_response::EntityData::default()
                        .with_entity_type(it.entity_type)
                        .with_entity_name(it.entity_name)
                });
                alter_client_quotas_response::EntryData::default()
                    .with_entity(entity.collect())
                    .with_error_code(code)
                    .with_error_message(message.clone())
            });
            out.push(to, &AlterClientQuotasResponse::default().with_entries(entries.collect()))
        }
        Request::DescribeUserScramCredentials(it) => {
            let result = DescribeUserScramCredentialsResult::default()
                .with_error_code(code)
                .with_error_message(message.clone());
            let response = DescribeUserScramCredentialsResponse::default()
                .with_results(vec![result; it.users.map_or(0, |users| users.len())]);
            out.push(to, &response.with_error_code(code).with_error_message(message))
        }
        Request::AlterUserScramCredentials(it) => {
            let users = it.deletions.into_iter().map(|it| it.name);
            let users: IndexSet<_> =
                users.chain(it.upsertions.into_iter().map(|it| it.name)).collect();
            let results = users.into_iter().map(|user| {
                AlterUserScramCredentialsResult::default()
                    .with_user(user)
                    .with_error_code(code)
                    .with_error_message(message.clone())
            });
            out.push(
                to,
                &AlterUserScramCredentialsResponse::default().with_results(results.collect()),
            )
        }
        Request::DescribeAcls(_) => out.push(to, &acls::refuse_describe(refusal)),
        Request::CreateAcls(it) => out.push(to, &acls::refuse_create(&it, refusal)),
        Request::DeleteAcls(it) => out.push(to, &acls::refuse_delete(&it, refusal)),
        Request::AlterReplicaLogDirs(it) => out.push(to, &replica_dirs::refuse(it, error)),
        Request::ElectLeaders(it) => out.push(to, &control::refuse_elect(it, to.version, refusal)),
        Request::AlterPartitionReassignments(it) => {
            out.push(to, &control::refuse_reassign(it, refusal))
        }
        Request::ListPartitionReassignments(it) => {
            out.push(to, &control::refuse_list_moves(it, refusal))
        }
        Request::DescribeQuorum(_) => out.push(to, &control::refuse_describe_quorum(refusal)),
        Request::UnregisterBroker(_) => out.push(to, &control::refuse_unregister(refusal)),
        _ => Err(Hangup(format!("the request was denied: {error}"))),
    }?;
    Ok(out)
}
