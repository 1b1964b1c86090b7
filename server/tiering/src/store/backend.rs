//! What a store must do. Every object is written as a multipart upload, however small: once that is
//! aborted, a deposed leader that wakes up can no longer make the object appear.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use super::error::StoreError;

/// Linux's limit on a file's name, which a topic's name and id together can pass.
const MAX_NAME_CHARS: usize = 255;

/// Of a name that is too long, this much of the end is kept, which has the topic's id.
const KEPT_END_CHARS: usize = 55;

pub type Answer<'a, T> = BoxFuture<'a, Result<T, StoreError>>;
pub type Body = BoxStream<'static, Result<Bytes, StoreError>>;

#[derive(Clone)]
pub struct Part {
    /// From 0.
    pub number: usize,
    pub position: u64,
    pub pieces: Vec<Bytes>,
}

/// What is left of an object that can no longer be read.
#[cfg_attr(not(feature = "s3"), allow(dead_code))]
pub enum Remains {
    Nothing,
    /// A versioned bucket keeps it behind a delete marker, and refuses to let it go.
    Versions(StoreError),
}

/// Removing what is not there succeeds.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Whether a second try can overtake one that is silent, and the loser be cancelled.
    fn can_hedge(&self) -> bool;
    /// Returns the upload's id. `is_first` says that the cluster has no segment in the store.
    async fn open(&self, key: &str, is_first: bool) -> Result<String, StoreError>;
    /// Returns the part's tag.
    async fn put(&self, key: &str, upload: &str, part: Part) -> Result<String, StoreError>;
    /// Makes the object durable and visible.
    async fn complete(&self, key: &str, upload: &str, tags: Vec<String>) -> Result<(), StoreError>;
    /// With no id, aborts whatever upload the key has.
    async fn abort(&self, key: &str, upload: Option<&str>) -> Result<(), StoreError>;
    async fn delete(&self, key: &str) -> Result<Remains, StoreError>;
    /// The body is short if the object is.
    async fn get(&self, key: &str, range: Range<u64>) -> Result<Body, StoreError>;
}

/// Cuts the middle out of each part of a key that is too long for a file's name. Keys are ASCII.
pub fn shorten(key: &str) -> String {
    let shorten = |name: &str| {
        let cut = MAX_NAME_CHARS - KEPT_END_CHARS..name.len().saturating_sub(KEPT_END_CHARS);
        String::from_iter(name.char_indices().filter(|it| !cut.contains(&it.0)).map(|it| it.1))
    };
    Vec::from_iter(key.split('/').map(shorten)).join("/")
}
