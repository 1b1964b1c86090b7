//! Cuts a stream into the parts of a multipart upload, and sends as many at once as there is memory for.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::{JoinError, JoinSet};

use super::error::UploadError;
use crate::access::{Access, PART_BYTES};
use crate::store::{Part, StoreError};

/// An upload that the store has opened.
pub struct Target {
    pub key: String,
    pub upload: String,
}

/// A part's number and its tag.
type Sent = Result<(usize, String), StoreError>;

/// The part that is not yet full.
struct Filling {
    pieces: Vec<Bytes>,
    size_bytes: usize,
    memory: OwnedSemaphorePermit,
}

pub struct Parts {
    access: Arc<Access>,
    target: Arc<Target>,
    filling: Option<Filling>,
    sending: JoinSet<Sent>,
    /// By number. Empty until the part has been sent.
    tags: Vec<String>,
}

impl Parts {
    pub fn new(access: Arc<Access>, target: Target) -> Parts {
        let (target, sending) = (Arc::new(target), JoinSet::new());
        Parts { access, target, filling: None, sending, tags: Vec::new() }
    }

    pub async fn push(&mut self, mut bytes: Bytes) -> Result<(), UploadError> {
        self.access.copy_throttle.take(bytes.len()).await;
        while !bytes.is_empty() {
            let mut part = match self.filling.take() {
                Some(part) => part,
                None => {
                    let memory = self.access.parts.clone().acquire_owned().await;
                    let memory = memory.map_err(|_| UploadError::Overtaken)?;
                    Filling { pieces: Vec::new(), size_bytes: 0, memory }
                }
            };
            while let Some(sent) = self.sending.try_join_next() {
                self.note(sent)?;
            }
            let piece = bytes.split_to(bytes.len().min(PART_BYTES - part.size_bytes));
            part.size_bytes += piece.len();
            part.pieces.push(piece);
            match part.size_bytes {
                PART_BYTES => self.send(part),
                _ => self.filling = Some(part),
            }
        }
        Ok(())
    }

    /// Waits for the parts that are on their way.
    pub async fn drain(&mut self) -> Result<(), UploadError> {
        while let Some(sent) = self.sending.join_next().await {
            self.note(sent)?;
        }
        Ok(())
    }

    /// Sends the last part, and makes the object.
    pub async fn complete(mut self) -> Result<(), UploadError> {
        if let Some(part) = self.filling.take() {
            self.send(part);
        }
        self.drain().await?;
        let Target { key, upload } = &*self.target;
        Ok(self.access.store.complete(key, upload, self.tags).await?)
    }

    fn send(&mut self, Filling { pieces, memory, .. }: Filling) {
        let (access, target, number) = (self.access.clone(), self.target.clone(), self.tags.len());
        let part = Part { number, position: (number * PART_BYTES) as u64, pieces };
        self.tags.push(String::new());
        self.sending.spawn(async move {
            let _memory = memory;
            Ok((number, access.store.put(&target.key, &target.upload, part).await?))
        });
    }

    fn note(&mut self, sent: Result<Sent, JoinError>) -> Result<(), UploadError> {
        let (number, tag) = sent.map_err(|_| UploadError::Overtaken)??;
        self.tags[number] = tag;
        Ok(())
    }
}
