//! The directories that hold partitions. Each has its own health, threads and reserve of space.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use tailrace_metadata::Ailment;
use tailrace_quorum::{DataDir, IDENTITY_NAME};
use tailrace_report::sickness::Sickness;
use tailrace_runtime::{BlockingPool, Devices, Disk, Error, Result, Space};
use tokio::sync::watch;

/// How often each directory is looked at: whether it is still there, and how much room it has.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct LogDir {
    pub path: Arc<Path>,
    pub disk: Disk,
    /// As last measured, so that no request waits for a disk that hangs.
    space: Mutex<Option<Space>>,
    ailment: watch::Sender<Option<Ailment>>,
    /// Each log that is being discarded here holds a clone.
    discarding: Arc<()>,
}

impl LogDir {
    fn open(dir: &DataDir, disk: Disk, devices: &Devices, reserve_bytes: Option<u64>) -> LogDir {
        disk.find_device(devices, &dir.path);
        let space = match &dir.fault {
            Some(fault) => Err(Error::Setup(fault.to_string())),
            None => disk.keep_reserve(&dir.path, reserve_bytes).and_then(|()| disk.refresh_space()),
        };
        let space = space.map_err(|cause| disk.take_offline(cause)).ok();
        let (ailment, discarding) = Default::default();
        LogDir {
            path: dir.path.as_path().into(),
            disk,
            space: Mutex::new(space),
            ailment,
            discarding,
        }
    }

    pub fn is_online(&self) -> bool {
        self.disk.check().is_ok()
    }

    /// Whether it hangs or is full.
    pub fn ailment(&self) -> Option<Ailment> {
        *self.ailment.borrow()
    }

    pub fn set_ailment(&self, now: Option<Ailment>) {
        let (before, path) = (self.ailment(), self.path.display());
        if before != now {
            self.ailment.send_replace(now);
            // A full disk is logged where it refuses a write.
            match (before, now) {
                (_, Some(Ailment::Hung)) => tracing::error!("the disk under {path} hangs"),
                (Some(Ailment::Hung), _) if self.is_online() => {
                    tracing::info!("the disk under {path} answers again")
                }
                _ => {}
            }
        }
    }

    /// Finishes once it hangs.
    pub async fn hung(&self) {
        let _ = self.ailment.subscribe().wait_for(|it| *it == Some(Ailment::Hung)).await;
    }

    /// Until the result is dropped, a log may still write to its directory by name. So no directory is
    /// made or removed here meanwhile.
    pub fn begin_discard(&self) -> Arc<()> {
        self.discarding.clone()
    }

    pub fn is_discarding(&self) -> bool {
        Arc::strong_count(&self.discarding) > 1
    }

    pub fn space(&self) -> Option<Space> {
        *self.space.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs a blocking job on the directory's path, unless it is offline.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Disk, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let root = self.path.clone();
        let job = move |disk: &Disk| disk.check().and_then(|()| job(disk, &root));
        self.disk.run(BlockingPool::Recovery, job).await
    }

    async fn watch(&self) {
        while self.is_online() {
            let look = self.run(|disk, root| {
                let identity = root.join(IDENTITY_NAME);
                // It is gone if the directory was unmounted, or its device has failed.
                std::fs::metadata(&identity).map_err(|cause| {
                    let cause = format!("cannot find {}: {cause}", identity.display());
                    disk.take_offline(Error::Setup(cause))
                })?;
                disk.refresh_space()
            });
            let space = look.await.ok();
            *self.space.lock().unwrap_or_else(PoisonError::into_inner) = space;
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

/// Never empty. Elsewhere a directory is named by its index here.
#[derive(Clone)]
pub struct LogDirs(Arc<[LogDir]>, watch::Sender<Arc<Sickness>>);

impl LogDirs {
    /// Sets each directory's reserve aside, or releases it if the disk is full. It blocks.
    pub fn open(
        dirs: &[DataDir],
        new_disk: impl Fn() -> Disk,
        reserve_bytes: Option<u64>,
    ) -> LogDirs {
        let devices = Devices::default();
        LogDirs(
            dirs.iter().map(|dir| LogDir::open(dir, new_disk(), &devices, reserve_bytes)).collect(),
            watch::Sender::default(),
        )
    }

    /// What ails them, and the replicas in them.
    pub fn sickness(&self) -> watch::Receiver<Arc<Sickness>> {
        self.1.subscribe()
    }

    pub fn set_sickness(&self, now: Sickness) {
        if **self.1.borrow() != now {
            self.1.send_replace(Arc::new(now));
        }
    }

    /// The disk of the directory at `path`.
    pub fn disk_at(&self, path: &Path) -> &Disk {
        &self.iter().find(|dir| *dir.path == *path).unwrap_or(&self[0]).disk
    }

    /// The disk that holds a file of a partition.
    pub fn disk_of(&self, file: &Path) -> &Disk {
        self.disk_at(file.ancestors().nth(2).unwrap_or(file))
    }

    pub fn online(&self) -> Vec<bool> {
        self.iter().map(LogDir::is_online).collect()
    }

    /// Finishes when a directory that `online` has in service is not.
    pub async fn failure(&self, online: &[bool]) {
        let watched = self.iter().zip(online).filter(|(_, is_online)| **is_online);
        let failures: Vec<_> = watched.map(|(dir, _)| Box::pin(dir.disk.offline())).collect();
        if failures.is_empty() {
            return std::future::pending().await;
        }
        select_all(failures).await;
    }

    /// Keeps every directory's space and health current, for as long as one is online.
    pub async fn watch(self) {
        join_all(self.iter().map(LogDir::watch)).await;
    }

    /// Finishes the queued jobs and ends the threads.
    pub fn stop(&self) {
        self.iter().for_each(|dir| dir.disk.stop());
    }
}

impl std::ops::Deref for LogDirs {
    type Target = [LogDir];

    fn deref(&self) -> &[LogDir] {
        &self.0
    }
}
