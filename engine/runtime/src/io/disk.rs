//! One data directory's filesystem, its health, and the threads that block on it for the shards.
//!
//! A method that touches the filesystem blocks. [`Disk::run`] is how a shard calls one.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use super::devices::{self, Devices};
use super::file::{File, Health};
use super::filesystem::{DirEntry, Filesystem, OpenMode, RawDir, Space};
use super::os::OsFilesystem;
use super::pool::Pool;
use super::reserve::{BALLAST, Promise, Reserve};
use crate::device::{Device, IoOwner, PIECE_BYTES};
use crate::error::{Error, Result};

/// Enough for the scheduler's widest window, and for as many reads again that are stuck.
const COLD_THREADS: usize = 16;

/// Which threads run a job. Each kind of work has its own, so that none queues behind a slower kind.
#[derive(Clone, Copy, Debug)]
pub enum BlockingPool {
    /// Short calls that an append waits for: opens and writes.
    Append,
    /// Syncs that an append waits for.
    Sync,
    /// Growing a journal, and the syncs that free its space.
    Journal,
    /// Opens for readers, and reads of what is believed to be cached.
    Read,
    /// Reads that the device's scheduler has admitted.
    Cold,
    /// Faulting in the cold lane's buffers.
    Memory,
    /// Scans that wait for that scheduler as they go: look-ups by time.
    Scan,
    /// The scrubber's scans.
    Scrub,
    /// Opening and closing logs.
    Recovery,
    /// Work that nobody waits for: checkpoints, writeback, unlinks.
    Background,
    /// Compaction passes, which are long.
    Compaction,
    /// Copying a segment to repair it.
    Repair,
    /// Reading segments for the remote store.
    Upload,
    /// Closing files, whose descriptors would pile up behind slow syncs.
    Close,
}

/// See the module.
#[derive(Clone)]
pub struct Disk(Arc<Inner>);

struct Inner {
    filesystem: Arc<dyn Filesystem>,
    health: Arc<Health>,
    reserve: OnceLock<Reserve>,
    device: OnceLock<Arc<Device>>,
    /// By [`BlockingPool`].
    pools: [Arc<Pool>; 14],
    /// In a simulation, jobs run on the caller after a delay drawn from this.
    simulated: Option<Mutex<fastrand::Rng>>,
}

impl Disk {
    /// The real filesystem, with threads that stay on `cores`.
    pub fn real(cores: &[usize]) -> Disk {
        Disk::new(Arc::new(OsFilesystem), cores, None)
    }

    /// Any filesystem. With a `seed`, no threads are used, and the seed decides the order in which jobs run.
    pub fn new(filesystem: Arc<dyn Filesystem>, cores: &[usize], seed: Option<u64>) -> Disk {
        let per_core = 2 * cores.len().max(2);
        let pools = [
            Pool::new("disk-append", per_core, cores),
            Pool::new("disk-sync", 2 * per_core, cores),
            Pool::new("disk-journal", 2 * per_core, cores),
            Pool::new("disk-read", per_core, cores),
            Pool::new("disk-cold", COLD_THREADS, cores),
            Pool::polite("disk-memory", 1, cores),
            Pool::polite("disk-scan", per_core, cores),
            Pool::polite("disk-scrub", 1, cores),
            Pool::new("disk-recovery", per_core, cores),
            Pool::new("disk-background", 2, cores),
            // A shard runs one pass at a time, so none waits behind another's, where it could not be ended.
            Pool::polite("disk-compaction", cores.len().max(1), cores),
            Pool::polite("disk-repair", 1, cores),
            Pool::polite("disk-upload", 2, cores),
            Pool::new("disk-close", 1, cores),
        ];
        Disk::on_pools(filesystem, pools, seed)
    }

    /// Another directory that shares these threads, and goes offline by itself.
    pub fn sibling(&self) -> Disk {
        Disk::on_pools(self.0.filesystem.clone(), self.0.pools.clone(), None)
    }

    fn on_pools(fs: Arc<dyn Filesystem>, pools: [Arc<Pool>; 14], seed: Option<u64>) -> Disk {
        let (health, reserve, device) = Default::default();
        let simulated = seed.map(|seed| Mutex::new(fastrand::Rng::with_seed(seed)));
        Disk(Arc::new(Inner { filesystem: fs, health, reserve, device, pools, simulated }))
    }

    /// The same for its clones, and for no other disk that exists now.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Has the scheduler of the device under `dir` admit this disk's reads. Only a call before any
    /// other use counts.
    pub fn find_device(&self, devices: &Devices, dir: &Path) {
        self.0.device.get_or_init(|| devices.under(dir));
    }

    /// The device that it is on.
    pub fn device(&self) -> &Arc<Device> {
        self.0.device.get_or_init(|| Arc::new(Device::new(devices::UNKNOWN.to_owned())))
    }

    /// Waits until the device's scheduler has room for bulk work of this size, which lasts until the
    /// result is dropped.
    pub async fn await_turn(&self, owner: IoOwner, bytes: usize) -> impl Sized + use<> {
        self.device().admit(owner, bytes.min(PIECE_BYTES)).await
    }

    /// Fills `buffer` from `file` as the device's scheduler allows, and adds nothing to the page cache.
    pub fn read_cold(
        &self,
        file: &File,
        owner: IoOwner,
        buffer: &mut [u8],
        position: u64,
    ) -> Result<()> {
        for (piece, position) in
            buffer.chunks_mut(PIECE_BYTES).zip((position..).step_by(PIECE_BYTES))
        {
            if file.read_resident(piece, position) {
                continue;
            }
            // In a simulation this is the shard's thread, whose own reads may hold the permits.
            let _admission = (self.0.simulated.is_none())
                .then(|| self.device().admit_blocking(owner, piece.len()));
            file.read_uncached(piece, position)?;
        }
        Ok(())
    }

    /// Runs `job` where it may block. Once started, it runs to its end even if this is dropped.
    pub async fn run<T: Send + 'static, E: From<Error> + Send + 'static>(
        &self,
        pool: BlockingPool,
        job: impl FnOnce(&Disk) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        if let Some(rng) = &self.0.simulated {
            let delay = || rng.lock().unwrap_or_else(PoisonError::into_inner).u8(..4);
            let pass = async |yields| {
                for _ in 0..yields {
                    tokio::task::yield_now().await;
                }
            };
            pass(delay()).await;
            let result = job(self);
            pass(delay()).await;
            return result;
        }
        let (reply, result) = tokio::sync::oneshot::channel();
        let disk = self.clone();
        self.0.pools[pool as usize].submit(Box::new(move || drop(reply.send(job(&disk)))));
        let threads = Path::new("the disk's threads");
        let unfinished =
            |_| Error::io("finish a job on", threads, io::ErrorKind::Interrupted.into());
        result.await.map_err(unfinished)?
    }

    /// Finishes the queued jobs and ends the threads.
    pub fn stop(&self) {
        self.0.pools.iter().for_each(|pool| pool.stop());
    }

    /// Fails once the directory is offline.
    pub fn check(&self) -> Result<()> {
        self.0.health.check()
    }

    /// Finishes once the directory is offline.
    pub async fn offline(&self) {
        self.0.health.failed().await;
    }

    /// Takes the directory offline, because what its files hold is no longer known.
    pub fn take_offline(&self, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
        self.0.health.fail(cause)
    }

    /// From now on, keeps `floor_bytes` of the volume under `dir` free of appends, or a share of it.
    pub fn keep_reserve(&self, dir: &Path, floor_bytes: Option<u64>) -> Result<()> {
        let reserve = Reserve::new(self.0.filesystem.clone(), dir, floor_bytes)?;
        self.0.reserve.get_or_init(|| reserve);
        self.release_space_if_short()
    }

    /// How much of the volume is kept free of appends.
    pub fn reserve_bytes(&self) -> u64 {
        self.0.reserve.get().map_or(0, Reserve::floor_bytes)
    }

    /// Measures the volume.
    pub fn refresh_space(&self) -> Result<Space> {
        let none = || Error::Setup("this disk keeps no reserve".into());
        self.0.reserve.get().ok_or_else(none)?.look(false)
    }

    /// Whether the volume had room for appends when it was last measured. Does not block.
    pub fn has_room(&self) -> bool {
        self.0.reserve.get().is_none_or(Reserve::has_room)
    }

    /// Gives up the ballast if need be, and fails unless a write of metadata is sure to fit.
    pub fn make_room(&self) -> Result<()> {
        self.0.reserve.get().map_or(Ok(()), Reserve::make_room)
    }

    /// Gives up the ballast in `dir`, however much is free. It comes back once there is room.
    pub fn release_ballast(&self, dir: &Path) -> Result<()> {
        self.remove_file(&dir.join(BALLAST))?;
        self.0.reserve.get().inspect(|reserve| reserve.forget_ballast());
        Ok(())
    }

    pub fn release_space_if_short(&self) -> Result<()> {
        self.0.reserve.get().map_or(Ok(()), |reserve| reserve.look(true).map(drop))
    }

    /// Fails if writing this much would go below the floor. It seldom has to wait for a look.
    pub async fn admit(&self, bytes: u64, uses_reserve: bool) -> Result<()> {
        if self.0.reserve.get().is_none_or(|reserve| !uses_reserve && reserve.spend(bytes)) {
            return Ok(());
        }
        let look = move |disk: &Disk| disk.admit_blocking(bytes, uses_reserve);
        Box::pin(self.run(BlockingPool::Append, look)).await
    }

    /// Fails if writing this much would go below the floor.
    pub fn admit_blocking(&self, bytes: u64, uses_reserve: bool) -> Result<()> {
        self.0.reserve.get().map_or(Ok(()), |reserve| reserve.admit(bytes, uses_reserve))
    }

    /// Counts `bytes` that were admitted as taken from the volume, until they are written.
    pub fn promise(&self, bytes: u64) -> Option<Promise> {
        self.0.reserve.get().map(|reserve| reserve.promise(bytes))
    }

    /// Whether the volume could do without this much, and leave appends as much again.
    pub fn can_spare(&self, bytes: u64) -> Result<bool> {
        self.0.reserve.get().map_or(Ok(true), |reserve| reserve.can_spare(bytes))
    }

    /// Opens a file.
    pub fn open(&self, path: &Path, mode: OpenMode) -> Result<File> {
        let raw = self.0.filesystem.open(path, mode).map_err(|it| Error::io("open", path, it))?;
        let closer = self.0.pools[BlockingPool::Close as usize].clone();
        Ok(File::new(raw, path, self.0.health.clone(), self.device().clone(), closer))
    }

    /// The whole of a small file, or `None` if there is no such file.
    pub fn read_file(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let file = match self.open(path, OpenMode::Read) {
            Err(error) if error.is_not_found() => return Ok(None),
            other => other?,
        };
        let mut content = vec![0; file.size_bytes()? as usize];
        file.read_exact_at(&mut content, 0)?;
        Ok(Some(content))
    }

    /// Gives `path` this content all at once. Until the directory is synced, a power cut may bring
    /// back the old content, but never a mixture.
    pub fn replace_file(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.replace_file_with(path, |file| file.write_all_at(content, 0))
    }

    /// As [`Disk::replace_file`], with the content that `fill` writes.
    pub fn replace_file_with<E: From<Error>>(
        &self,
        path: &Path,
        fill: impl FnOnce(&File) -> Result<(), E>,
    ) -> Result<(), E> {
        let temporary = path.with_added_extension("tmp");
        let written = self.open(&temporary, OpenMode::Replace).map_err(E::from).and_then(|file| {
            fill(&file)?;
            file.sync()?;
            Ok(self.rename(&temporary, path)?)
        });
        if written.is_err() {
            let _ = self.remove_file(&temporary);
        }
        written
    }

    /// The entries of a directory, sorted by name.
    pub fn list(&self, dir: &Path) -> Result<Vec<DirEntry>> {
        let mut entries = self.0.filesystem.list(dir).map_err(|it| Error::io("list", dir, it))?;
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// Makes sure that `dir` exists, durably, with any parents that it lacks.
    pub fn create_dir(&self, dir: &Path) -> Result<()> {
        let parent = parent_of(dir);
        let mut created = self.0.filesystem.create_dir(dir);
        if created.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::NotFound) && parent != dir {
            self.create_dir(&parent)?;
            created = self.0.filesystem.create_dir(dir);
        }
        match created {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                Err(Error::io("create", dir, cause))
            }
            _ => self.sync_dir(&parent),
        }
    }

    /// Makes the whole path to `dir` durable, which a process that was killed while making it did not.
    /// A directory that may not be read is passed over, since we did not make it.
    pub fn sync_ancestors(&self, dir: &Path) -> Result<()> {
        let mut readable =
            dir.ancestors().skip(1).filter_map(|it| Some((it, self.open_dir(it).ok()?)));
        readable.try_for_each(|(path, open)| match open.sync() {
            // Some read-only and network filesystems cannot sync a directory.
            Err(cause) if !matches!(cause.raw_os_error(), Some(libc::EINVAL | libc::EROFS)) => {
                Err(Error::io("sync", path, cause))
            }
            _ => Ok(()),
        })
    }

    /// Renames within one directory.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.0.filesystem.rename(from, to).map_err(|it| Error::io("rename", from, it))
    }

    /// Removes a file if it is there.
    pub fn remove_file(&self, path: &Path) -> Result<()> {
        removed(path, self.0.filesystem.remove_file(path))
    }

    /// Drops a synced file from the page cache in small steps, so that removing it is quick.
    /// Between them it gives way to other threads for about `allowance` at most, and returns how long.
    pub fn shed_pages(&self, path: &Path, allowance: Duration) -> Duration {
        self.0.filesystem.shed_pages(path, allowance)
    }

    /// Removes a directory and all that it holds, if it is there.
    pub fn remove_tree(&self, dir: &Path) -> Result<()> {
        removed(dir, self.0.filesystem.remove_tree(dir))
    }

    /// Makes the names in `dir` durable. A failure of the sync takes the directory offline.
    #[track_caller]
    pub fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.check()?;
        self.open_dir(dir)?.sync().map_err(|cause| self.take_offline(Error::io("sync", dir, cause)))
    }

    /// Keeps other processes out of `dir` until the result is dropped.
    pub fn lock_dir(&self, dir: &Path) -> Result<Box<dyn Send + Sync>> {
        let open = self.open_dir(dir)?;
        match open.try_lock().map_err(|cause| Error::io("lock", dir, cause))? {
            true => Ok(Box::new(open)),
            false => Err(Error::InUse(dir.to_owned())),
        }
    }

    fn open_dir(&self, dir: &Path) -> Result<Box<dyn RawDir>> {
        self.0.filesystem.open_dir(dir).map_err(|cause| Error::io("open", dir, cause))
    }
}

fn parent_of(path: &Path) -> PathBuf {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")).into()
}

fn removed(path: &Path, result: io::Result<()>) -> Result<()> {
    match result {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
            Err(Error::io("remove", path, cause))
        }
        _ => Ok(()),
    }
}
