//! One upload. It commits `start` with a random key, opens a multipart upload, commits that one's id,
//! sends the parts, completes, and commits `finish`. Only the partition's leader can make those commits.
//!
//! A segment is one object, with its index and history at the end. So aborting the multipart upload is
//! enough to keep a leader that wakes from a pause from leaving anything behind.

use std::rc::Rc;
use std::sync::Arc;

use tailrace_engine::local::Export;
use tailrace_engine::{Error, Offset};
use tailrace_metadata::{
    AttemptId, PartitionSegments, RemoteChange, RemoteSegment, Step, random_id,
};

use super::error::UploadError;
use super::local::{LedPartition, LocalLogs};
use super::parts::{Parts, Target};
use crate::access::Access;
use crate::remote::Remote;

pub struct Upload<L> {
    pub remote: Arc<Remote>,
    pub access: Arc<Access>,
    pub logs: Arc<L>,
    pub partition: LedPartition,
    /// Whether it sends one part at a time, because parts that share a slow link may all time out.
    pub is_careful: bool,
}

impl<L: LocalLogs> Upload<L> {
    /// Uploads from where the store ends to the end of that segment. False if there is none to upload.
    pub async fn run(&self) -> Result<bool, UploadError> {
        let (partition, listed) = (self.partition.clone(), self.remote.segments());
        let stored = listed.partition(partition.key);
        let after = stored.and_then(PartitionSegments::end);
        let tiered = stored.and_then(PartitionSegments::tiered);
        drop(listed);
        let export = move |shard: Rc<L::Shard>| async move {
            let log = L::log(&shard, &partition).ok_or(Error::Closed)?;
            if tiered.is_some_and(|it| {
                it.end > log.bounds().start && !log.agrees_with(it.end, it.last_epoch)
            }) {
                return Err(Error::Closed);
            }
            log.export(after.unwrap_or(Offset(0))).await
        };
        let export = self.logs.shards().run(self.partition.shard, export).await??;
        let Some(export) = export else { return Ok(false) };
        let id = AttemptId { id: random_id(), base: export.start };
        let attempt = self.attempt(id, after, export).await;
        if attempt.is_err() {
            self.remote.commit(vec![RemoteChange::Abort(self.partition.key, id)]).await;
        }
        if let Err(UploadError::Log(error)) = &attempt {
            let (partition, error) = (self.partition.clone(), error.clone());
            let note = move |shard: Rc<L::Shard>| async move {
                L::log(&shard, &partition).inspect(|log| log.note_failure(&error));
            };
            self.logs.shards().run(self.partition.shard, note).await?;
        }
        attempt.map(|()| true)
    }

    async fn step(&self, step: Step) -> Result<(), UploadError> {
        Ok(self.remote.step(self.partition.key, self.partition.epoch, step).await?)
    }

    async fn attempt(
        &self,
        id: AttemptId,
        after: Option<Offset>,
        export: Export,
    ) -> Result<(), UploadError> {
        let (partition, store) = (self.partition.clone(), &self.access.store);
        let key = self.remote.object_key(partition.key, id).ok_or(UploadError::Overtaken)?;
        self.step(Step::Start { id, after: after.map(|it| it.0) }).await?;
        // A DeleteRecords that ends after this look finds the attempt, and aborts it.
        let start = move |shard: Rc<L::Shard>| async move {
            L::log(&shard, &partition).map(|log| log.bounds().start)
        };
        let start = self.logs.shards().run(self.partition.shard, start).await?;
        if start.is_none_or(|start| start > id.base) {
            return Err(UploadError::Overtaken);
        }
        let is_first =
            self.remote.segments().partitions().values().all(|it| it.segments.is_empty());
        let upload = store.open(&key, is_first).await?;
        if let Err(error) = self.step(Step::Open { id, upload: upload.clone() }).await {
            // The attempt may have been collected before the store had this upload.
            let _ = store.abort(&key, Some(&upload)).await;
            return Err(error);
        }
        let sent = self.send(id, Target { key, upload }, export).await;
        // The store refuses the parts of an attempt that has been collected.
        self.step(Step::Finish(sent.map_err(|it| self.check_wanted(id).err().unwrap_or(it))?)).await
    }

    fn check_wanted(&self, id: AttemptId) -> Result<(), UploadError> {
        let LedPartition { key, epoch, .. } = self.partition;
        let listed = self.remote.segments();
        let is_listed =
            listed.partition(key).and_then(|it| it.attempt.as_ref()).is_some_and(|it| it.id == id);
        if is_listed && self.remote.is_current(key, epoch) {
            Ok(())
        } else {
            Err(UploadError::Overtaken)
        }
    }

    async fn send(
        &self,
        id: AttemptId,
        target: Target,
        mut export: Export,
    ) -> Result<RemoteSegment, UploadError> {
        let mut parts = Parts::new(self.access.clone(), target);
        while let Some(chunk) = export.next_chunk().await? {
            self.check_wanted(id)?;
            parts.push(chunk).await?;
            if self.is_careful {
                parts.drain().await?;
            }
        }
        let (layout, tail) = export.close();
        parts.push(tail).await?;
        parts.complete().await?;
        Ok(RemoteSegment {
            id,
            start: export.start,
            end: export.end,
            last_epoch: export.last_epoch.map(|it| it.0),
            newest_ms: export.newest_ms,
            max_timestamp: export.max_timestamp(),
            size_bytes: layout.index.position,
            index: (layout.index.size_bytes, layout.index.crc),
            history: (layout.history.size_bytes, layout.history.crc),
            is_cut: false,
        })
    }
}
