//! Asks the other replicas, and then the remote store, for the records of a hole.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tailrace_engine::batch::ValidBatch;
use tailrace_engine::{BatchError, Offset};
use tailrace_metadata::replica::repair::{Wish, donors, stored_part};
use tailrace_metadata::{NodeId, PartitionKey};
use tailrace_tiering::Remote;

use super::wish::RepairFetch;
use crate::catalog::Catalog;
use crate::peers::Peers;
use crate::replica::Replica;
use crate::replication::Replication;

/// Bounds one call. Its read waits for its turn at the other's disk.
const PATIENCE: Duration = Duration::from_secs(15);

pub enum Found {
    /// From the first offset that was asked for.
    Batches(Vec<ValidBatch>),
    /// No copy has the offsets before this one.
    NoneBefore(Offset),
    /// The same, of those that answered. The others are named.
    Silent(Offset, String),
}

pub struct Sources {
    node: NodeId,
    peers: Peers,
    remote: Arc<Remote>,
}

impl Sources {
    pub fn new(replication: Arc<Replication>, remote: Arc<Remote>) -> Sources {
        Sources {
            node: replication.node,
            peers: Peers::new(replication, "repair", PATIENCE),
            remote,
        }
    }

    pub async fn find(
        &self,
        catalog: &Catalog,
        (key, replica): (PartitionKey, &Replica),
        wanted: Range<Offset>,
    ) -> Found {
        let others = catalog.image.partition(key).map_or(Vec::new(), |it| donors(it, self.node));
        let (mut resume, mut silent) = (wanted.end, None);
        for source in others.into_iter().map(Some).chain([None]) {
            let answer = match source {
                Some(node) => self.ask_replica(catalog, node, (key, replica), &wanted).await,
                None => self.ask_store((key, replica), &wanted).await,
            };
            match answer {
                Ok(Found::NoneBefore(offset)) if offset > wanted.start => {
                    resume = resume.min(offset)
                }
                Ok(found @ Found::Batches(_)) => return found,
                other => {
                    let name =
                        source.map_or("the remote store".into(), |it| format!("broker {it}"));
                    let why = other.err().unwrap_or_else(|| "it has sent nothing".into());
                    silent.get_or_insert(format!("{name} ({why})"));
                }
            }
        }
        silent.map_or(Found::NoneBefore(resume), |who| Found::Silent(resume, who))
    }

    async fn ask_replica(
        &self,
        catalog: &Catalog,
        node: NodeId,
        (key, replica): (PartitionKey, &Replica),
        wanted: &Range<Offset>,
    ) -> Result<Found, String> {
        let epoch = catalog.own_epoch.ok_or("this broker is not registered")?;
        if !catalog.image.is_active(node) {
            return Err("it is not active".into());
        }
        for wish in replica.look(|_, log| Wish::all(wanted, log)) {
            let request = RepairFetch { key, wish }.request(self.node, epoch);
            let response =
                self.peers.try_call((&catalog.image, node), &request, RepairFetch::VERSION).await?;
            let answer = response.responses.into_iter().flat_map(|it| it.partitions).next();
            let answer = answer.ok_or("it has not answered")?;
            return match ResponseError::try_from_code(answer.error_code) {
                Some(ResponseError::OffsetNotAvailable) => continue,
                Some(ResponseError::OffsetOutOfRange) => {
                    Ok(Found::NoneBefore(Offset(answer.log_start_offset)))
                }
                Some(code) => Err(code.to_string()),
                None if answer.diverging_epoch.end_offset >= 0 => {
                    Ok(Found::NoneBefore(Offset(answer.diverging_epoch.end_offset)))
                }
                None => {
                    let mut batches = batches(answer.records.unwrap_or_default())?;
                    // One that lies past the hole is not taken, and shows where a gap ends.
                    let is_own = |batch: &&ValidBatch| {
                        let header = batch.header();
                        let (last, epoch) = (header.last_offset(), header.leader_epoch());
                        header.base_offset() >= wanted.end && wish.end >= wanted.end
                            || replica.look(|_, log| wish.admits(last, epoch, log))
                    };
                    batches.truncate(batches.iter().take_while(is_own).count());
                    if batches.is_empty() {
                        continue;
                    }
                    Ok(Found::Batches(batches))
                }
            };
        }
        Ok(Found::NoneBefore(wanted.end))
    }

    async fn ask_store(
        &self,
        (key, replica): (PartitionKey, &Replica),
        wanted: &Range<Offset>,
    ) -> Result<Found, String> {
        let stored = match replica.look(|_, log| stored_part(wanted, log)) {
            Ok(stored) => stored,
            Err(resume) => return Ok(Found::NoneBefore(resume)),
        };
        let read = self.remote.read(key, stored, RepairFetch::STEP_BYTES).await;
        let Some(read) = read.map_err(|code| code.to_string())? else {
            return Ok(Found::NoneBefore(wanted.end));
        };
        let (downloaded, size_bytes) = (&read.downloaded, read.downloaded.size_bytes);
        let mut bytes = downloaded.pieces.concat();
        while bytes.len() < size_bytes {
            let more = downloaded.object.clone().read(downloaded.position + bytes.len() as u64);
            bytes.extend_from_slice(&more.await.map_err(|error| error.to_string())?);
        }
        bytes.truncate(size_bytes);
        batches(bytes.into()).map(Found::Batches)
    }
}

/// The whole batches at the start of `records`, each checked.
fn batches(mut records: Bytes) -> Result<Vec<ValidBatch>, String> {
    let mut batches = Vec::new();
    loop {
        match ValidBatch::take_replicated(&mut records) {
            Ok(batch) => batches.push(batch),
            Err(BatchError::Truncated) if !batches.is_empty() => return Ok(batches),
            Err(error) => return Err(error.to_string()),
        }
    }
}
