//! One upload: start, open, parts, complete, finish. Three of those are commits, which only the
//! partition's leader can make.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use tailrace_engine::local::Export;
use tailrace_engine::{Error, Offset};
use tailrace_metadata::{
    AttemptId, PartitionSegments, Refusal, RemoteChange, RemoteSegment, Step, random_id,
};
use tailrace_runtime::ShardHandle;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;

use crate::catalog::Place;
use crate::remote::{Access, PART_BYTES, Part, Remote, StoreError};
use crate::shard::Shard;

#[derive(Debug, thiserror::Error)]
pub enum Setback {
    /// The partition has another leader, or has dropped the records. Nothing is wrong.
    #[error("the upload is no longer wanted")]
    Overtaken,
    #[error(transparent)]
    Log(Error),
    /// The store's or the quorum's, so the topic's other partitions may fare no better.
    #[error("{0}")]
    Shared(String),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Setback {
        if matches!(error, Error::Closed) { Setback::Overtaken } else { Setback::Log(error) }
    }
}

impl From<tailrace_runtime::Error> for Setback {
    fn from(error: tailrace_runtime::Error) -> Setback {
        Error::from(error).into()
    }
}

impl From<StoreError> for Setback {
    fn from(error: StoreError) -> Setback {
        Setback::Shared(error.reason)
    }
}

impl From<Refusal> for Setback {
    fn from(refusal: Refusal) -> Setback {
        use kafka_protocol::ResponseError::{
            FencedLeaderEpoch, InvalidRequest, NotLeaderOrFollower,
        };
        match refusal.code {
            FencedLeaderEpoch | InvalidRequest | NotLeaderOrFollower => Setback::Overtaken,
            _ => Setback::Shared(refusal.message),
        }
    }
}

#[derive(Clone)]
pub struct Upload {
    pub remote: Arc<Remote>,
    pub access: Arc<Access>,
    pub shards: ShardHandle<Shard>,
    pub place: Place,
    /// Whether it sends one part at a time, because parts that share a slow link may all time out.
    pub is_careful: bool,
}

impl Upload {
    /// Uploads from where the store ends to the end of that segment. False if there is none to upload.
    pub async fn run(&self) -> Result<bool, Setback> {
        let Upload { remote, place, .. } = self;
        let (place, ledger) = (*place, remote.ledger());
        let shelf = ledger.partition(place.key);
        let (after, tiered) =
            (shelf.and_then(PartitionSegments::end), shelf.and_then(PartitionSegments::tiered));
        drop(ledger);
        let export = async move |shard: Rc<Shard>| {
            let log = shard.replicas.led_log(place).map_err(|_| Error::Closed)?;
            if tiered.is_some_and(|it| {
                it.end > log.bounds().start && !log.agrees_with(it.end, it.last_epoch)
            }) {
                return Err(Error::Closed);
            }
            log.export(after.unwrap_or(Offset(0))).await
        };
        let Some(export) = self.shards.run(place.shard, export).await?? else { return Ok(false) };
        let id = AttemptId { id: random_id(), base: export.start };
        let attempt = self.attempt(id, after, export).await;
        if attempt.is_err() {
            remote.commit(vec![RemoteChange::Abort(place.key, id)]).await;
        }
        attempt.map(|()| true)
    }

    async fn step(&self, step: Step) -> Result<(), Setback> {
        Ok(self.remote.step(self.place.key, self.place.epoch, step).await?)
    }

    async fn attempt(
        &self,
        id: AttemptId,
        after: Option<Offset>,
        export: Export,
    ) -> Result<(), Setback> {
        let (place, store) = (self.place, &self.access.store);
        let key = self.remote.object_key(place.key, id).ok_or(Setback::Overtaken)?;
        self.step(Step::Start { id, after: after.map(|it| it.0) }).await?;
        // A DeleteRecords that ends after this look finds the attempt, and aborts it.
        let start =
            async move |shard: Rc<Shard>| shard.replicas.led_log(place).map(|it| it.bounds().start);
        if !self.shards.run(place.shard, start).await?.is_ok_and(|start| start <= id.base) {
            return Err(Setback::Overtaken);
        }
        let is_first = self.remote.ledger().partitions().values().all(|it| it.segments.is_empty());
        let upload = store.open(&key, is_first).await?;
        if let Err(setback) = self.step(Step::Open { id, upload: upload.clone() }).await {
            // The attempt may have been collected before the store had this upload.
            let _ = store.abort(&key, Some(&upload)).await;
            return Err(setback);
        }
        let sent = self.send(id, Arc::new((key, upload)), export).await;
        // The store refuses the parts of an attempt that has been collected.
        self.step(Step::Finish(sent.map_err(|it| self.check_wanted(id).err().unwrap_or(it))?)).await
    }

    fn check_wanted(&self, id: AttemptId) -> Result<(), Setback> {
        let (Place { key, epoch, .. }, ledger) = (self.place, self.remote.ledger());
        let is_listed =
            ledger.partition(key).and_then(|it| it.attempt.as_ref()).is_some_and(|it| it.id == id);
        if is_listed && self.remote.is_current(key, epoch) {
            Ok(())
        } else {
            Err(Setback::Overtaken)
        }
    }

    async fn send(
        &self,
        id: AttemptId,
        target: Arc<(String, String)>,
        mut export: Export,
    ) -> Result<RemoteSegment, Setback> {
        let mut parts = Parts::new(self.access.clone(), target.clone());
        while let Some(chunk) = export.next_chunk().await? {
            self.check_wanted(id)?;
            parts.push(chunk).await?;
            if self.is_careful {
                parts.drain().await?;
            }
        }
        let (layout, tail) = export.close();
        parts.push(tail).await?;
        self.access.store.complete(&target.0, &target.1, parts.finish().await?).await?;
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

/// Cuts a stream into parts, and sends as many at once as there is memory for.
struct Parts {
    access: Arc<Access>,
    /// The key, and the upload's id.
    target: Arc<(String, String)>,
    filling: Option<(Vec<Bytes>, usize, OwnedSemaphorePermit)>,
    sending: JoinSet<Result<(usize, String), StoreError>>,
    tags: Vec<String>,
}

impl Parts {
    fn new(access: Arc<Access>, target: Arc<(String, String)>) -> Parts {
        Parts { access, target, filling: None, sending: JoinSet::new(), tags: Vec::new() }
    }

    async fn push(&mut self, mut bytes: Bytes) -> Result<(), Setback> {
        self.access.copy_throttle.take(bytes.len()).await;
        while !bytes.is_empty() {
            if self.filling.is_none() {
                let permit = self.access.parts.clone().acquire_owned().await;
                self.filling = Some((Vec::new(), 0, permit.map_err(|_| Setback::Overtaken)?));
            }
            while let Some(sent) = self.sending.try_join_next() {
                self.note(sent.ok())?;
            }
            let Some((pieces, size_bytes, _)) = &mut self.filling else { continue };
            *size_bytes +=
                pieces.push_mut(bytes.split_to(bytes.len().min(PART_BYTES - *size_bytes))).len();
            if *size_bytes == PART_BYTES {
                self.send();
            }
        }
        Ok(())
    }

    fn send(&mut self) {
        let Some((pieces, _, permit)) = self.filling.take() else { return };
        let (access, target, number) = (self.access.clone(), self.target.clone(), self.tags.len());
        self.tags.push(String::new());
        self.sending.spawn(async move {
            let (part, _permit) =
                (Part { number, position: (number * PART_BYTES) as u64, pieces }, permit);
            Ok((number, access.store.put(&target.0, &target.1, part).await?))
        });
    }

    fn note(&mut self, sent: Option<Result<(usize, String), StoreError>>) -> Result<(), Setback> {
        let (number, tag) = sent.ok_or(Setback::Overtaken)??;
        self.tags[number] = tag;
        Ok(())
    }

    async fn finish(mut self) -> Result<Vec<String>, Setback> {
        self.send();
        self.drain().await.map(|()| self.tags)
    }

    async fn drain(&mut self) -> Result<(), Setback> {
        while let Some(sent) = self.sending.join_next().await {
            self.note(sent.ok())?;
        }
        Ok(())
    }
}
