//! What a store must do. Every object is written as a multipart upload, however small: once that is
//! aborted, a deposed leader that wakes up can no longer make the object appear.

use std::ops::Range;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use super::error::StoreError;

pub type Answer<'a, T> = BoxFuture<'a, Result<T, StoreError>>;
pub type Body = BoxStream<'static, Result<Bytes, StoreError>>;

pub struct Part {
    /// From 0.
    pub number: usize,
    pub position: u64,
    pub pieces: Vec<Bytes>,
}

/// Removing what is not there succeeds.
pub trait Backend: Send + Sync {
    /// Called before an upload while the cluster has nothing in the store.
    fn prepare(&self, _key: &str) -> Answer<'static, ()> {
        Box::pin(async { Ok(()) })
    }
    /// Returns the upload's id.
    fn open<'a>(&'a self, key: &'a str) -> Answer<'a, String>;
    /// Returns the part's tag.
    fn put<'a>(&'a self, key: &'a str, upload: &'a str, part: Part) -> Answer<'a, String>;
    /// Makes the object durable and visible.
    fn complete<'a>(&'a self, key: &'a str, upload: &'a str, tags: Vec<String>) -> Answer<'a, ()>;
    /// With no id, aborts whatever upload the key has.
    fn abort<'a>(&'a self, key: &'a str, upload: Option<&'a str>) -> Answer<'a, ()>;
    fn delete<'a>(&'a self, key: &'a str) -> Answer<'a, ()>;
    /// The body is short if the object is.
    fn get<'a>(&'a self, key: &'a str, range: Range<u64>) -> Answer<'a, Body>;
}
