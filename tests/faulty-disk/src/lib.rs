//! A disk in memory that fails on purpose, for tests. One seed gives one sequence of faults.
//!
//! It keeps no promise that POSIX does not make. At a power cut each unsynced sector, length and
//! change of names survives or not by itself, and a failed sync drops the data for good.

mod state;
mod sync_site;

use std::collections::BTreeSet;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use state::{NodeId, Tree};
pub use sync_site::SyncSite;
use tailrace_runtime::{DirEntry, Disk, Filesystem, OpenMode, RawDir, RawFile, Space};

/// How often each fault happens, as the chance per call.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// A read or write moves only some of its bytes.
    pub short: f64,
    /// A call fails with `EIO`. A write may have stored part of its bytes, or all.
    pub io_error: f64,
    /// A write or a new name fails with `ENOSPC`.
    pub no_space: f64,
    /// The size of the volume. A write that would pass it fails with `ENOSPC`.
    pub capacity_bytes: Option<u64>,
    /// A sync fails, and what it should have written is lost.
    pub failed_sync: f64,
    /// A file is written back right after a write, with nobody asking.
    pub early_writeback: f64,
    /// When a file's last handle closes, its writeback fails and its inode is evicted: what was not
    /// synced is lost, and no later sync says so.
    pub lost_on_close: f64,
    /// Every call fails after this many more, as if the machine had stopped there.
    pub stop_after_calls: Option<u64>,
    /// Syncs of paths that end in this do nothing, as if the code had left them out.
    pub skip_syncs_of: Option<&'static str>,
    /// Reads of paths that contain this block until it is unset. It needs [`FaultyDisk::threaded`].
    pub stall_reads_of: Option<&'static str>,
    /// The same for writes.
    pub stall_writes_of: Option<&'static str>,
}

/// See the module. Paths are absolute, and only `/` exists at first.
#[derive(Clone)]
pub struct FaultyDisk(Arc<Mutex<Machine>>, Arc<Condvar>);

struct Machine {
    tree: Tree,
    faults: Faults,
    rng: fastrand::Rng,
    shed: Vec<(PathBuf, Duration)>,
    sync_sites: BTreeSet<SyncSite>,
    skipped_site: Option<SyncSite>,
}

fn os_error<T>(code: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(code))
}

impl Machine {
    fn strikes(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.rng.f64() < chance
    }

    fn check_running(&mut self) -> io::Result<()> {
        match &mut self.faults.stop_after_calls {
            Some(0) => return os_error(libc::EIO),
            Some(calls) => *calls -= 1,
            None => {}
        }
        Ok(())
    }

    fn call(&mut self) -> io::Result<()> {
        self.check_running()?;
        if self.strikes(self.faults.io_error) { os_error(libc::EIO) } else { Ok(()) }
    }

    fn call_needing_space(&mut self) -> io::Result<()> {
        self.call()?;
        if self.strikes(self.faults.no_space) { os_error(libc::ENOSPC) } else { Ok(()) }
    }

    fn space(&self) -> Space {
        let total_bytes = self.faults.capacity_bytes.unwrap_or(u64::MAX);
        Space { total_bytes, usable_bytes: total_bytes.saturating_sub(self.tree.used_bytes(0)) }
    }

    fn check_growth(&mut self, node: NodeId, size_bytes: u64) -> io::Result<()> {
        let growth_bytes = size_bytes.saturating_sub(self.tree.file(node)?.len() as u64);
        let is_full =
            self.faults.capacity_bytes.is_some() && growth_bytes > self.space().usable_bytes;
        if is_full { os_error(libc::ENOSPC) } else { Ok(()) }
    }

    fn maybe_short(&mut self, len: usize) -> usize {
        if len > 1 && self.strikes(self.faults.short) { self.rng.usize(1..len) } else { len }
    }
}

impl FaultyDisk {
    /// An empty disk with no faults switched on.
    pub fn new(seed: u64) -> FaultyDisk {
        let rng = fastrand::Rng::with_seed(seed);
        let (faults, shed, sync_sites, skipped_site) = Default::default();
        let machine = Machine { tree: Tree::new(), faults, rng, shed, sync_sites, skipped_site };
        FaultyDisk(Arc::new(Mutex::new(machine)), Arc::default())
    }

    fn lock(&self) -> MutexGuard<'_, Machine> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Replaces the faults.
    pub fn set_faults(&self, faults: Faults) {
        self.lock().faults = faults;
        self.1.notify_all();
    }

    /// Sets [`Faults::capacity_bytes`] so that this much is free, as another process might leave it.
    pub fn leave_free(&self, free_bytes: u64) {
        let mut machine = self.lock();
        machine.faults.capacity_bytes = Some(machine.tree.used_bytes(0) + free_bytes);
    }

    /// Fails every call until the faults are replaced.
    pub fn stop(&self) {
        self.stop_after(0);
    }

    /// The same after at most this many more.
    pub fn stop_after(&self, calls: u64) {
        let left = &mut self.lock().faults.stop_after_calls;
        *left = Some(left.map_or(calls, |left| left.min(calls)));
    }

    /// Every place that has asked for a sync.
    pub fn sync_sites(&self) -> BTreeSet<SyncSite> {
        self.lock().sync_sites.clone()
    }

    /// From now on the syncs that `site` asks for do nothing, as if that line had been left out.
    pub fn skip_syncs_at(&self, site: SyncSite) {
        self.lock().skipped_site = Some(site);
    }

    /// Whether [`Faults::stop_after_calls`] has run out.
    pub fn has_stopped(&self) -> bool {
        self.lock().faults.stop_after_calls == Some(0)
    }

    /// The files whose pages were dropped ahead of their removal, in order, and how long each
    /// could give way to other threads. Each claims to have used half of that.
    pub fn shed_files(&self) -> Vec<(PathBuf, Duration)> {
        self.lock().shed.clone()
    }

    /// Loses a random part of all that is not synced.
    pub fn power_cut(&self) {
        let machine = &mut *self.lock();
        machine.tree.power_cut(&mut machine.rng);
    }

    /// A view for one run of an engine, with real threads.
    pub fn threaded(&self) -> Disk {
        Disk::new(Arc::new(self.clone()), &[], None)
    }

    /// A view for one run of an engine, whose jobs interleave on the calling thread as the seed says.
    pub fn simulated(&self) -> Disk {
        let seed = self.lock().rng.u64(..);
        Disk::new(Arc::new(self.clone()), &[], Some(seed))
    }

    fn handle(&self, machine: &mut Machine, node: NodeId, path: &Path) -> Box<Handle> {
        if let Ok(file) = machine.tree.file(node) {
            file.handles += 1;
        }
        Box::new(Handle { disk: self.clone(), node, path: path.to_owned() })
    }
}

impl Filesystem for FaultyDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn RawFile>> {
        let mut machine = self.lock();
        machine.call()?;
        let node = match machine.tree.find(path) {
            Err(_) if matches!(mode, OpenMode::Create | OpenMode::Replace) => {
                machine.call_needing_space()?;
                machine.tree.create(path, false)?
            }
            found => found?,
        };
        if mode == OpenMode::Replace {
            machine.tree.file(node)?.set_len(0);
        }
        Ok(self.handle(&mut machine, node, path))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let mut machine = self.lock();
        machine.call()?;
        machine.tree.list(dir)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let mut machine = self.lock();
        if machine.tree.find(dir).is_ok() {
            return os_error(libc::EEXIST);
        }
        machine.call_needing_space()?;
        machine.tree.create(dir, true).map(drop)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.lock();
        machine.call()?;
        machine.tree.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.lock();
        machine.call()?;
        machine.tree.remove(path)
    }

    fn shed_pages(&self, path: &Path, allowance: Duration) -> Duration {
        let mut machine = self.lock();
        if machine.tree.find(path).is_ok() {
            machine.shed.push((path.to_owned(), allowance));
        }
        allowance / 2
    }

    fn remove_tree(&self, dir: &Path) -> io::Result<()> {
        for entry in self.list(dir)? {
            self.remove_file(&dir.join(entry.name))?;
        }
        self.remove_file(dir)
    }

    fn space(&self, _dir: &Path) -> io::Result<Space> {
        let mut machine = self.lock();
        machine.call().map(|()| machine.space())
    }

    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn RawDir>> {
        let mut machine = self.lock();
        machine.call()?;
        let node = machine.tree.find(dir)?;
        Ok(self.handle(&mut machine, node, dir))
    }
}

struct Handle {
    disk: FaultyDisk,
    node: NodeId,
    path: PathBuf,
}

impl Drop for Handle {
    fn drop(&mut self) {
        let machine = &mut *self.disk.lock();
        let is_lost = machine.strikes(machine.faults.lost_on_close);
        if let Ok(file) = machine.tree.file(self.node) {
            file.handles -= 1;
            if is_lost && file.handles == 0 && file.is_dirty() {
                file.lose_unsynced(&mut machine.rng);
            }
        }
    }
}

impl RawDir for Handle {
    #[track_caller]
    fn sync(&self) -> io::Result<()> {
        RawFile::sync(self)
    }

    fn try_lock(&self) -> io::Result<bool> {
        // No other process can see this disk.
        Ok(true)
    }
}

impl Handle {
    fn lock_after_stall(&self, of: fn(&Faults) -> Option<&str>) -> MutexGuard<'_, Machine> {
        let is_stalled = |machine: &mut Machine| {
            of(&machine.faults).is_some_and(|it| self.path.to_string_lossy().contains(it))
        };
        self.disk.1.wait_while(self.disk.lock(), is_stalled).unwrap_or_else(PoisonError::into_inner)
    }
}

impl RawFile for Handle {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let mut machine = self.lock_after_stall(|faults| faults.stall_reads_of);
        machine.call()?;
        let len = machine.maybe_short(buffer.len());
        Ok(machine.tree.file(self.node)?.read(&mut buffer[..len], position as usize))
    }

    fn write_at(&self, slices: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
        let mut bytes = Vec::new();
        slices.iter().for_each(|slice| bytes.extend_from_slice(slice));
        let mut machine = self.lock_after_stall(|faults| faults.stall_writes_of);
        machine.check_running()?;
        machine.check_growth(self.node, position + bytes.len() as u64)?;
        let outcome = machine.call_needing_space();
        let len = match outcome {
            Ok(()) => machine.maybe_short(bytes.len()),
            Err(_) => machine.rng.usize(..=bytes.len() * 3 / 2).min(bytes.len()),
        };
        machine.tree.file(self.node)?.write(&bytes[..len], position as usize);
        let chance = machine.faults.early_writeback;
        if machine.strikes(chance) {
            machine.tree.sync(self.node);
        }
        outcome.map(|()| len)
    }

    #[track_caller]
    fn sync(&self) -> io::Result<()> {
        let machine = &mut *self.disk.lock();
        machine.check_running()?;
        let site = SyncSite::new(Location::caller(), &self.path);
        let is_skipped = machine.skipped_site.as_ref() == Some(&site)
            || (machine.faults.skip_syncs_of)
                .is_some_and(|end| self.path.to_string_lossy().ends_with(end));
        machine.sync_sites.insert(site);
        if is_skipped {
            return Ok(());
        }
        if machine.strikes(machine.faults.failed_sync) {
            if let Ok(file) = machine.tree.file(self.node) {
                file.lose_unsynced(&mut machine.rng);
            }
            return os_error(libc::EIO);
        }
        machine.tree.sync(self.node);
        Ok(())
    }

    fn set_len(&self, size_bytes: u64) -> io::Result<()> {
        let mut machine = self.disk.lock();
        machine.call()?;
        machine.tree.file(self.node)?.set_len(size_bytes as usize);
        Ok(())
    }

    fn allocate(&self, size_bytes: u64) -> io::Result<()> {
        self.disk.lock().check_growth(self.node, size_bytes)?;
        self.set_len(size_bytes.max(self.size_bytes()?))
    }

    fn size_bytes(&self) -> io::Result<u64> {
        let mut machine = self.disk.lock();
        machine.call()?;
        Ok(machine.tree.file(self.node)?.len() as u64)
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
