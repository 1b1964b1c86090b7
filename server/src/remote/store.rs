//! The store's operations, each with a time limit, and counted.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use tailrace_engine::internal::{Histogram, Section};
use tokio::time::{Instant, timeout};

use super::backend::{Backend, Body, Part};
use super::directory::Directory;
use super::error::StoreError;
use crate::config::{RemoteConfig, StoreConfig};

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
}

pub struct Store {
    /// One that cannot be set up fails each operation, and the broker serves what is local.
    backend: Result<Box<dyn Backend>, StoreError>,
    timeout: Duration,
    pub traffic: Traffic,
}

/// The answer to one ranged read.
pub struct Download<'a> {
    store: &'a Store,
    body: Body,
    received: Bytes,
}

impl Store {
    /// It blocks.
    pub fn new(config: &RemoteConfig) -> Store {
        let backend: Result<Box<dyn Backend>, _> = match &config.store {
            StoreConfig::Directory(root) => Ok(Box::new(Directory::new(root))),
            #[cfg(feature = "tiering")]
            StoreConfig::S3(s3) => {
                super::s3::S3::new(s3, config.timeout).map(|it| Box::new(it) as _)
            }
            #[cfg(not(feature = "tiering"))]
            StoreConfig::S3(_) => Err(StoreError("this build lacks the feature `tiering`".into())),
        };
        if let Err(why) = &backend {
            tracing::error!("the remote store cannot be used: {why}");
        }
        Store { backend, timeout: config.timeout, traffic: Traffic::default() }
    }

    async fn bounded<T>(
        &self,
        operation: Operation,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let late = |_| Err(StoreError(format!("timed out after {:?}", self.timeout)));
        let result = timeout(self.timeout, work).await.unwrap_or_else(late);
        result.inspect_err(|_| _ = self.traffic.errors[operation as usize].fetch_add(1, Relaxed))
    }

    async fn call<'a, T, F: Future<Output = Result<T, StoreError>>>(
        &'a self,
        operation: Operation,
        call: impl FnOnce(&'a dyn Backend) -> F,
    ) -> Result<T, StoreError> {
        let started = Instant::now();
        let result = self
            .bounded(operation, async {
                call(self.backend.as_deref().map_err(Clone::clone)?).await
            })
            .await;
        self.traffic.times[operation as usize].record(started.elapsed());
        result
    }

    /// `is_first` says that the cluster has no segment in the store.
    pub async fn open(&self, key: &str, is_first: bool) -> Result<String, StoreError> {
        self.call(Operation::Write, |it| async move {
            if is_first {
                it.prepare(key).await?;
            }
            it.open(key).await
        })
        .await
    }

    pub async fn put(&self, key: &str, upload: &str, part: Part) -> Result<String, StoreError> {
        let size_bytes = part.pieces.iter().map(|it| it.len() as u64).sum();
        let tag = self.call(Operation::Write, |it| it.put(key, upload, part)).await?;
        self.traffic.up_bytes.fetch_add(size_bytes, Relaxed);
        Ok(tag)
    }

    pub async fn complete(
        &self,
        key: &str,
        upload: &str,
        tags: Vec<String>,
    ) -> Result<(), StoreError> {
        self.call(Operation::Write, |it| it.complete(key, upload, tags)).await
    }

    pub async fn abort(&self, key: &str, upload: Option<&str>) -> Result<(), StoreError> {
        self.call(Operation::Delete, |it| it.abort(key, upload)).await
    }

    pub async fn delete(&self, key: &str) -> Result<(), StoreError> {
        self.call(Operation::Delete, |it| it.delete(key)).await
    }

    /// Asks for the sections from `first` to `last`, which lie back to back.
    pub(super) async fn get(
        &self,
        key: &str,
        first: Section,
        last: Section,
    ) -> Result<Download<'_>, StoreError> {
        let body =
            self.call(Operation::Read, |it| it.get(key, first.position..last.range().end)).await?;
        Ok(Download { store: self, body, received: Bytes::new() })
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
        store.bounded(Operation::Read, async { Ok(section.verify(&bytes)?) }).await.map(|()| bytes)
    }

    /// Reads past the last section, or the connection would be closed rather than used again.
    pub async fn finish(mut self) {
        let _ = self.receive().await;
    }

    async fn receive(&mut self) -> Result<bool, StoreError> {
        let next = async { self.body.next().await.transpose() };
        let Some(piece) = self.store.bounded(Operation::Read, next).await? else {
            return Ok(false);
        };
        self.store.traffic.down_bytes.fetch_add(piece.len() as u64, Relaxed);
        self.received = piece;
        // With more always ready it would keep the core until the next tick, though a shard has woken.
        std::thread::yield_now();
        Ok(true)
    }
}
