//! A `file://` store. object_store's has no upload that another process can abort, so this is ours.
//!
//! An upload is a file beside its object's place. Parts never create it, and completing renames it.
//!
//! The cluster's directory, which every key starts with, is made only while nothing is remote. If it is
//! missing later, the store is down: a mount may have gone, and left an empty directory in its place.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tailrace_engine::format::CHUNK_BYTES;

use super::backend::{Backend, Body, Part, Remains, shorten};
use super::error::StoreError;

const UPLOAD: &str = "upload";

pub struct Directory(pub PathBuf);

impl Directory {
    fn home(&self, key: &str) -> PathBuf {
        self.0.join(key.split('/').next().unwrap_or(key))
    }

    /// Runs `job` with the cluster's directory and the object's path, where it may block.
    async fn at<T: Send + 'static>(
        &self,
        key: &str,
        job: impl FnOnce(&Path, PathBuf) -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (root, path) = (self.home(key), self.0.join(shorten(key)));
        blocking(move || match root.is_dir() {
            true => job(&root, path),
            false => Err(io::Error::other(format!("the directory {} is missing", root.display()))),
        })
        .await
    }
}

async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, StoreError> {
    let result = async { tokio::task::spawn_blocking(job).await? };
    result.await.map_err(|error| StoreError::other(error.to_string()))
}

/// From the nearest outwards, without the root.
fn parents<'a>(root: &'a Path, path: &'a Path) -> impl Iterator<Item = &'a Path> {
    path.ancestors().skip(1).take_while(move |it| *it != root)
}

fn remove(root: &Path, path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        removed => removed.and_then(|()| File::open(path.parent().unwrap_or(root))?.sync_all())?,
    }
    // Only an empty one goes.
    parents(root, path).for_each(|dir| _ = fs::remove_dir(dir));
    Ok(())
}

#[async_trait]
impl Backend for Directory {
    /// Each try would hold one more thread, in the same mount.
    fn can_hedge(&self) -> bool {
        false
    }

    async fn open(&self, key: &str, is_first: bool) -> Result<String, StoreError> {
        if is_first {
            let home = self.home(key);
            let make_home = move || {
                fs::create_dir_all(&home)?;
                home.ancestors().skip(1).take(2).try_for_each(|dir| File::open(dir)?.sync_all())
            };
            blocking(make_home).await?;
        }
        self.at(key, |root, path| {
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            File::create_new(path.with_added_extension(UPLOAD)).map(|_| UPLOAD.to_owned())
        })
        .await
    }

    async fn put(&self, key: &str, _: &str, part: Part) -> Result<String, StoreError> {
        self.at(key, move |_, path| {
            let file = File::options().write(true).open(path.with_added_extension(UPLOAD))?;
            let mut position = part.position;
            for piece in part.pieces {
                file.write_all_at(&piece, position)?;
                position += piece.len() as u64;
            }
            // Now, so that dirty pages do not pile up.
            file.sync_data().map(|()| String::new())
        })
        .await
    }

    async fn complete(&self, key: &str, _: &str, _: Vec<String>) -> Result<(), StoreError> {
        self.at(key, |root, path| {
            fs::rename(path.with_added_extension(UPLOAD), &path)?;
            parents(root, &path).chain([root]).try_for_each(|dir| File::open(dir)?.sync_all())
        })
        .await
    }

    async fn abort(&self, key: &str, _: Option<&str>) -> Result<(), StoreError> {
        self.at(key, |root, path| remove(root, &path.with_added_extension(UPLOAD))).await
    }

    async fn delete(&self, key: &str) -> Result<Remains, StoreError> {
        self.at(key, |root, path| remove(root, &path).map(|()| Remains::Nothing)).await
    }

    async fn get(&self, key: &str, range: Range<u64>) -> Result<Body, StoreError> {
        let read_on = move |(file, position): (File, u64)| {
            blocking(move || {
                let mut buffer = vec![0; (range.end - position).min(CHUNK_BYTES as u64) as usize];
                let len = file.read_at(&mut buffer, position)?;
                buffer.truncate(len);
                Ok((len > 0).then(|| (Bytes::from(buffer), (file, position + len as u64))))
            })
        };
        let file = self.at(key, |_, path| File::open(path)).await?;
        Ok(stream::try_unfold((file, range.start), read_on).boxed())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn only_the_first_upload_makes_the_clusters_directory() {
        let (root, key) = (tempfile::tempdir().unwrap(), "cluster/topic/object");
        let store = Directory(root.path().to_owned());
        assert!(store.open(key, false).await.unwrap_err().reason.contains("is missing"));

        let upload = store.open(key, true).await.unwrap();
        let part = Part { number: 0, position: 0, pieces: vec!["abc".into(), "def".into()] };
        let tag = store.put(key, &upload, part).await.unwrap();
        store.complete(key, &upload, vec![tag]).await.unwrap();
        let read: Vec<Bytes> = store.get(key, 2..9).await.unwrap().try_collect().await.unwrap();
        assert_eq!(read.concat(), b"cdef");

        store.delete(key).await.unwrap();
        store.open(key, false).await.unwrap();
    }
}
