//! The store's operations, each retried within a time limit, and counted.
//!
//! A kind of store implements `backend::Backend`, and has an arm in [`Store::new`].

mod backend;
mod directory;
mod error;
mod retry;
#[cfg(feature = "s3")]
mod s3;

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use tailrace_config::{RemoteConfig, StoreConfig};
use tailrace_engine::format::Section;
use tailrace_runtime::Histogram;
use tokio::time::{Instant, timeout};

use self::backend::{Answer, Backend, Body};
pub use self::backend::{Part, Remains};
use self::directory::Directory;
pub use self::error::StoreError;
use self::retry::{RepeatIf, retry};

/// The wait for the end of a body whose last byte has come.
const END_WITHIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Operation {
    Read,
    Write,
    Delete,
}

impl Operation {
    pub const ALL: [Operation; 3] = [Operation::Read, Operation::Write, Operation::Delete];

    pub fn name(self) -> &'static str {
        ["read", "write", "delete"][self as usize]
    }
}

/// The arrays are in the order of [`Operation::ALL`].
#[derive(Default)]
pub struct Traffic {
    /// Until the answer began, with retries.
    pub times: [Histogram; 3],
    pub errors: [AtomicU64; 3],
    pub up_bytes: AtomicU64,
    pub down_bytes: AtomicU64,
    /// Deletions that left [`Remains::Versions`].
    pub kept_objects: AtomicU64,
}

pub struct Store {
    /// One that cannot be set up fails each operation, and the broker serves what is local.
    backend: Result<Box<dyn Backend>, StoreError>,
    timeout: Duration,
    pub traffic: Traffic,
}

/// One ranged read. If its answer stalls or breaks off, the rest is asked for again.
pub struct Download<'a> {
    store: &'a Store,
    key: &'a str,
    /// What has yet to come.
    rest: Range<u64>,
    body: Option<Body>,
    received: Bytes,
}

impl Store {
    /// It blocks.
    pub fn new(config: &RemoteConfig) -> Store {
        let backend: Result<Box<dyn Backend>, _> = match &config.store {
            StoreConfig::Directory(root) => Ok(Box::new(Directory(root.clone()))),
            #[cfg(feature = "s3")]
            StoreConfig::S3(bucket) => s3::S3::new(bucket).map(|it| Box::new(it) as _),
            #[cfg(not(feature = "s3"))]
            StoreConfig::S3(_) => Err(StoreError::other("this build lacks the feature `tiering`")),
        };
        if let Err(why) = &backend {
            tracing::error!("the remote store cannot be used: {why}");
        }
        Store { backend, timeout: config.timeout, traffic: Traffic::default() }
    }

    fn count_error(&self, operation: Operation) {
        self.traffic.errors[operation as usize].fetch_add(1, Relaxed);
    }

    async fn send<'a, T>(
        &'a self,
        operation: Operation,
        repeat: RepeatIf,
        mut request: impl FnMut(&'a dyn Backend) -> Answer<'a, T>,
    ) -> Result<T, StoreError> {
        let result = match &self.backend {
            Ok(backend) => {
                let repeat = match repeat {
                    RepeatIf::Silent if !backend.can_hedge() => RepeatIf::Failed,
                    repeat => repeat,
                };
                retry(repeat, self.timeout, || request(&**backend)).await
            }
            Err(why) => Err(why.clone()),
        };
        result.inspect_err(|_| self.count_error(operation))
    }

    async fn timed<T>(&self, operation: Operation, work: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let result = work.await;
        self.traffic.times[operation as usize].record(started.elapsed());
        result
    }

    async fn call<'a, T>(
        &'a self,
        operation: Operation,
        repeat: RepeatIf,
        request: impl FnMut(&'a dyn Backend) -> Answer<'a, T>,
    ) -> Result<T, StoreError> {
        self.timed(operation, self.send(operation, repeat, request)).await
    }

    pub async fn open(&self, key: &str, is_first: bool) -> Result<String, StoreError> {
        // A second try after a lost answer would leave an upload whose id nobody learns.
        self.call(Operation::Write, RepeatIf::Refused, |it| it.open(key, is_first)).await
    }

    pub async fn put(&self, key: &str, upload: &str, part: Part) -> Result<String, StoreError> {
        let size_bytes = part.pieces.iter().map(|it| it.len() as u64).sum();
        // Silence may be a slow link, which a second copy would only slow further.
        let tag = self
            .call(Operation::Write, RepeatIf::Failed, |it| it.put(key, upload, part.clone()))
            .await?;
        self.traffic.up_bytes.fetch_add(size_bytes, Relaxed);
        Ok(tag)
    }

    pub async fn complete(
        &self,
        key: &str,
        upload: &str,
        tags: Vec<String>,
    ) -> Result<(), StoreError> {
        self.call(Operation::Write, RepeatIf::Failed, |it| it.complete(key, upload, tags.clone()))
            .await
    }

    pub async fn abort(&self, key: &str, upload: Option<&str>) -> Result<(), StoreError> {
        self.call(Operation::Delete, RepeatIf::Silent, |it| it.abort(key, upload)).await
    }

    pub async fn delete(&self, key: &str) -> Result<Remains, StoreError> {
        let remains = self.call(Operation::Delete, RepeatIf::Silent, |it| it.delete(key)).await?;
        if let Remains::Versions(_) = remains {
            self.traffic.kept_objects.fetch_add(1, Relaxed);
        }
        Ok(remains)
    }

    /// Asks for the sections from `first` to `last`, which lie back to back.
    pub async fn get<'a>(
        &'a self,
        key: &'a str,
        first: Section,
        last: Section,
    ) -> Result<Download<'a>, StoreError> {
        let rest = first.position..last.range().end;
        let mut download = Download { store: self, key, rest, body: None, received: Bytes::new() };
        self.timed(Operation::Read, download.receive()).await?;
        Ok(download)
    }
}

impl Download<'_> {
    /// The next section, once all of it has come and passed its checksum.
    pub async fn next(&mut self, section: Section) -> Result<Vec<u8>, StoreError> {
        let (store, size_bytes) = (self.store, section.size_bytes as usize);
        let mut bytes = Vec::with_capacity(size_bytes);
        while bytes.len() < size_bytes {
            if self.received.is_empty() && !self.receive().await? {
                break;
            }
            let len = self.received.len().min(size_bytes - bytes.len());
            bytes.extend_from_slice(&self.received[..len]);
            self.received.advance(len);
        }
        section.verify(&bytes).inspect_err(|_| store.count_error(Operation::Read))?;
        Ok(bytes)
    }

    /// Reads past the last section, or the connection would be closed rather than used again.
    pub async fn finish(self) {
        if let Some(mut body) = self.body {
            let _ = timeout(END_WITHIN, body.next()).await;
        }
    }

    /// False if the object has ended.
    async fn receive(&mut self) -> Result<bool, StoreError> {
        let (key, rest) = (self.key, self.rest.clone());
        let mut current = self.body.take();
        let next = self.store.send(Operation::Read, RepeatIf::Silent, move |backend| {
            let (current, rest) = (current.take(), rest.clone());
            Box::pin(async move {
                let mut body = match current {
                    Some(body) => body,
                    None => backend.get(key, rest).await?,
                };
                Ok(body.next().await.transpose()?.map(|piece| (piece, body)))
            })
        });
        let Some((piece, body)) = next.await? else { return Ok(false) };
        self.store.traffic.down_bytes.fetch_add(piece.len() as u64, Relaxed);
        self.rest.start = self.rest.end.min(self.rest.start + piece.len() as u64);
        self.body = Some(body);
        self.received = piece;
        // With more always ready it would keep the core until the next tick, though a shard has woken.
        std::thread::yield_now();
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn directory_that_hangs_is_asked_only_once() {
        let store = Store {
            backend: Ok(Box::new(Directory("/store".into()))),
            timeout: Duration::from_secs(30),
            traffic: Traffic::default(),
        };
        let mut tries = 0;
        let hanging = store.send::<()>(Operation::Read, RepeatIf::Silent, |_| {
            tries += 1;
            Box::pin(std::future::pending())
        });
        assert_eq!(hanging.await.unwrap_err().reason, "timed out after 30s");
        assert_eq!(tries, 1);
    }
}
