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
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryFutureExt, stream};
use tailrace_engine::format::CHUNK_BYTES;

use super::backend::{Answer, Backend, Body, Part, Remains, shorten};
use super::error::StoreError;

const UPLOAD: &str = "upload";

pub struct Directory(Arc<Path>);

impl Directory {
    pub fn new(root: &Path) -> Directory {
        Directory(root.into())
    }

    fn home(&self, key: &str) -> PathBuf {
        self.0.join(key.split('/').next().unwrap_or(key))
    }

    /// Runs `job` with the cluster's directory and the object's path, where it may block.
    fn at<T: Send + 'static>(
        &self,
        key: &str,
        job: impl FnOnce(&Path, PathBuf) -> io::Result<T> + Send + 'static,
    ) -> Answer<'static, T> {
        let (root, path) = (self.home(key), self.0.join(shorten(key)));
        blocking(move || match root.is_dir() {
            true => job(&root, path),
            false => Err(io::Error::other(format!("the directory {} is missing", root.display()))),
        })
    }
}

fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Answer<'static, T> {
    async { tokio::task::spawn_blocking(job).await? }
        .map_err(|error| StoreError::other(error.to_string()))
        .boxed()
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

impl Backend for Directory {
    /// Each try would hold one more thread, in the same mount.
    fn can_hedge(&self) -> bool {
        false
    }

    fn prepare(&self, key: &str) -> Answer<'static, ()> {
        let home = self.home(key);
        blocking(move || {
            fs::create_dir_all(&home)?;
            home.ancestors().skip(1).take(2).try_for_each(|dir| File::open(dir)?.sync_all())
        })
    }

    fn open<'a>(&'a self, key: &'a str) -> Answer<'a, String> {
        self.at(key, |root, path| {
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            File::create_new(path.with_added_extension(UPLOAD)).map(|_| UPLOAD.to_owned())
        })
    }

    fn put<'a>(&'a self, key: &'a str, _: &'a str, part: Part) -> Answer<'a, String> {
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
    }

    fn complete<'a>(&'a self, key: &'a str, _: &'a str, _: Vec<String>) -> Answer<'a, ()> {
        self.at(key, |root, path| {
            fs::rename(path.with_added_extension(UPLOAD), &path)?;
            parents(root, &path).chain([root]).try_for_each(|dir| File::open(dir)?.sync_all())
        })
    }

    fn abort<'a>(&'a self, key: &'a str, _: Option<&'a str>) -> Answer<'a, ()> {
        self.at(key, |root, path| remove(root, &path.with_added_extension(UPLOAD)))
    }

    fn delete<'a>(&'a self, key: &'a str) -> Answer<'a, Remains> {
        self.at(key, |root, path| remove(root, &path).map(|()| Remains::Nothing))
    }

    fn get<'a>(&'a self, key: &'a str, range: Range<u64>) -> Answer<'a, Body> {
        let read_on = move |(file, position): (Arc<File>, u64)| {
            blocking(move || {
                let mut buffer = vec![0; (range.end - position).min(CHUNK_BYTES as u64) as usize];
                let len = file.read_at(&mut buffer, position)?;
                buffer.truncate(len);
                Ok((len > 0).then(|| (Bytes::from(buffer), (file, position + len as u64))))
            })
        };
        self.at(key, |_, path| File::open(path))
            .map_ok(move |file| stream::try_unfold((Arc::new(file), range.start), read_on).boxed())
            .boxed()
    }
}
