//! The redb file that holds the Raft log, the vote and the newest snapshot.
//!
//! Every call runs on a blocking thread, and a write is synced when it returns. The file gets its
//! name only once it has its tables and its owner, so a crash leaves a whole store or none.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::UNIX_EPOCH;

use openraft::EntryPayload;
use redb::backends::FileBackend;
use redb::{
    Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction,
};

use super::disk::{BeforeWrite, Disk};
use super::patient::{Patience, Patient};
use super::records::{Origin, Owner, Record};
use super::types::{Entry, LogId, Membership, RaftId, Vote};
use super::unsynced::{Batch, Unsynced};

/// A file by which an operator says that a copy lacks nothing.
pub const ORIGINAL_MARK: &str = "original";

const FILE_NAME: &str = "raft.redb";
const UNFINISHED_NAME: &str = "raft.redb.tmp";
/// The store holds credentials.
const PRIVATE: u32 = 0o600;
/// The state machine lives in memory, so the store is read little after start-up.
const CACHE_BYTES: usize = 1 << 20;

/// Entries by index.
pub const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// Single values, under the keys below.
pub const STATE: TableDefinition<&str, &[u8]> = TableDefinition::new("state");
const OWNER: &str = "owner";
const ORIGIN: &str = "origin";
pub const VOTE: &str = "vote";
pub const PURGED: &str = "purged";
pub const SNAPSHOT_META: &str = "snapshot_meta";
pub const SNAPSHOT_IMAGE: &str = "snapshot_image";

/// Whether a metadata store has been created in `dir`. It blocks.
pub fn store_exists(dir: &Path) -> io::Result<bool> {
    dir.join(FILE_NAME).try_exists()
}

#[derive(Clone)]
pub struct Store {
    /// `None` once closed. Transactions share the lock, so closing waits for them.
    database: Arc<RwLock<Option<Database>>>,
    path: Arc<PathBuf>,
    /// Once it has data, so that peers are greeted while the disk hangs.
    cluster_id: Arc<OnceLock<String>>,
    patience: Patience,
    pub disk: Arc<Disk>,
    pub unsynced: Arc<Unsynced>,
}

impl Store {
    /// Opens the store in `dir`, creating both if needed. The cluster that it names must be the
    /// owner's only if that `is_final`.
    pub async fn open(
        dir: &Path,
        owner: Owner,
        is_final: bool,
        before_write: BeforeWrite,
    ) -> io::Result<Self> {
        let dir = std::path::absolute(dir)?;
        let path = Arc::new(dir.join(FILE_NAME));
        let (make_room, patience) = (before_write.clone(), Patience::default());
        let for_file = patience.clone();
        let database = blocking(move || {
            make_room();
            open_database(&dir, &owner, is_final, for_file).map_err(to_io)
        })
        .await?;
        let database = Arc::new(RwLock::new(Some(database)));
        let disk = Arc::new(Disk::new(before_write));
        let (cluster_id, unsynced) = Default::default();
        Ok(Self { database, path, cluster_id, patience, disk, unsynced })
    }

    /// Whether a write that finds the disk full waits for room, or fails.
    pub fn wait_for_room(&self, waits: bool) {
        self.patience.store(waits, Relaxed);
    }

    pub fn dir(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The store's cluster, once it holds something that a leader wrote.
    pub async fn cluster_with_data(&self) -> io::Result<Option<String>> {
        if let Some(known) = self.cluster_id.get() {
            return Ok(Some(known.clone()));
        }
        let found = self.read(|transaction| {
            let state = transaction.open_table(STATE)?;
            let has_data = has_data(&transaction.open_table(LOG)?, &state)?;
            Ok(get::<Owner>(&state, OWNER)?.filter(|_| has_data).map(|it| it.cluster_id))
        });
        Ok(found.await?.map(|id| self.cluster_id.get_or_init(|| id).clone()))
    }

    /// Whether it has been copied or restored since [`Store::record_origin`].
    pub async fn is_copy(&self) -> io::Result<bool> {
        let (recorded, actual) = self.origins().await?;
        let mark = self.dir().join(ORIGINAL_MARK);
        let is_vouched_for = blocking(move || fs::exists(mark)).await?;
        Ok(!is_vouched_for && recorded.is_some_and(|recorded| recorded != actual))
    }

    /// Makes this file the original, along with all that has been appended. A full disk leaves that to the
    /// next start.
    pub async fn record_origin(&self) -> io::Result<()> {
        let (recorded, actual) = self.origins().await?;
        // First, or a copy that is made later could have it too.
        let mark = self.dir().join(ORIGINAL_MARK);
        blocking(move || if fs::exists(&mark)? { fs::remove_file(mark) } else { Ok(()) }).await?;
        if recorded == Some(actual) || !self.disk.has_room().await {
            return Ok(());
        }
        // In a task, since a flush that is dropped would leave Raft waiting.
        let store = self.clone();
        tokio::spawn(async move { store.settle().await }).await?;
        self.write(move |transaction| put(transaction, ORIGIN, &actual)).await
    }

    async fn origins(&self) -> io::Result<(Option<Origin>, Origin)> {
        let path = self.path.clone();
        self.read(move |transaction| {
            let file = fs::metadata(&*path)?;
            let birth = file.created().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
            let actual =
                Origin { inode: file.ino(), birth_ns: birth.map(|it| it.as_nanos() as u64) };
            Ok((get(&transaction.open_table(STATE)?, ORIGIN)?, actual))
        })
        .await
    }

    /// Gives a store with no data to a cluster, and with `founders` writes that cluster's first entry.
    /// Returns the cluster that the store now belongs to. Raft must not be running.
    pub async fn enlist(&self, cluster_id: &str, founders: Vec<RaftId>) -> io::Result<String> {
        if let Some(settled) = self.cluster_with_data().await? {
            return Ok(settled);
        }
        self.unsynced.forget_vote();
        let wanted = cluster_id.to_owned();
        self.write(move |transaction| {
            let mut log = transaction.open_table(LOG)?;
            let owner: Option<Owner> = get(&transaction.open_table(STATE)?, OWNER)?;
            let Owner { id, cluster_id } =
                owner.ok_or_else(|| io::Error::other("it has no owner"))?;
            if cluster_id != wanted {
                log.remove(0)?;
                put(transaction, OWNER, &Owner { id, cluster_id: wanted })?;
                // The promise is kept, in case the node goes back. Its leader is of no use here.
                let vote: Option<Vote> = get(&transaction.open_table(STATE)?, VOTE)?;
                if let Some(vote) = vote {
                    put(transaction, VOTE, &Vote { committed: false, ..vote })?;
                }
            }
            if !founders.is_empty() {
                let voters =
                    Membership::new_with_defaults(vec![founders.into_iter().collect()], []);
                let log_id = LogId::new(Vote::new(0, id).leader_id, 0);
                let entry = Entry { log_id, payload: EntryPayload::Membership(voters) };
                log.insert(0, entry.encode()?.as_slice())?;
            }
            Ok(())
        })
        .await?;
        Ok(cluster_id.to_owned())
    }

    /// Syncs all that is unsynced, and tells Raft how that went.
    pub async fn settle(&self) {
        let write = async |Batch { vote, entries, purged }| {
            self.write(move |transaction| {
                let mut log = transaction.open_table(LOG)?;
                for entry in entries {
                    log.insert(entry.log_id.index, entry.encode()?.as_slice())?;
                }
                if let Some(last) = purged {
                    log.retain_in(..=last.index, |_, _| false)?;
                    put(transaction, PURGED, &last)?;
                }
                vote.map_or(Ok(()), |vote| put(transaction, VOTE, &vote))
            })
            .await
        };
        self.unsynced.flush(write).await;
    }

    /// The same, without waiting.
    pub fn settle_soon(&self) {
        if self.unsynced.claim_flush() {
            let store = self.clone();
            tokio::spawn(async move { store.settle().await });
        }
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&ReadTransaction) -> Result<T, redb::Error> + Send + 'static,
    ) -> io::Result<T> {
        self.with_database(|database| read(&database.begin_read()?)).await
    }

    /// Makes all of `write`'s changes durable, or none.
    pub async fn write(
        &self,
        write: impl FnOnce(&WriteTransaction) -> Result<(), redb::Error> + Send + 'static,
    ) -> io::Result<()> {
        let disk = self.disk.clone();
        disk.admit().await;
        self.with_database(move |database| {
            disk.write(|| {
                let transaction = database.begin_write()?;
                write(&transaction)?;
                Ok(transaction.commit()?)
            })
        })
        .await
    }

    /// Closes the file for every clone.
    pub async fn close(&self) -> io::Result<()> {
        let database = self.database.clone();
        blocking(move || {
            *database.write().unwrap_or_else(PoisonError::into_inner) = None;
            Ok(())
        })
        .await
    }

    async fn with_database<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error> + Send + 'static,
    ) -> io::Result<T> {
        let database = self.database.clone();
        blocking(move || match &*database.read().unwrap_or_else(PoisonError::into_inner) {
            Some(database) => work(database).map_err(to_io),
            None => Err(io::Error::other("the store is closed")),
        })
        .await
        .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.path.display())))
    }
}

/// Entry 0 is written before there is a leader, so nothing rests on it.
fn has_data(
    log: &impl ReadableTable<u64, &'static [u8]>,
    state: &impl ReadableTable<&'static str, &'static [u8]>,
) -> Result<bool, redb::Error> {
    Ok(log.range(1..)?.next().is_some() || state.get(SNAPSHOT_META)?.is_some())
}

/// Reads one value of the [`STATE`] table.
pub fn get<T: Record>(
    state: &impl ReadableTable<&'static str, &'static [u8]>,
    key: &str,
) -> Result<Option<T>, redb::Error> {
    Ok(state.get(key)?.map(|bytes| T::decode(bytes.value())).transpose()?)
}

/// Sets one value of the [`STATE`] table.
pub fn put(
    transaction: &WriteTransaction,
    key: &str,
    value: &impl Record,
) -> Result<(), redb::Error> {
    transaction.open_table(STATE)?.insert(key, value.encode()?.as_slice())?;
    Ok(())
}

/// Keeps disk waits and long computations off the threads that run Raft.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn open_database(
    dir: &Path,
    owner: &Owner,
    is_final: bool,
    patience: Patience,
) -> Result<Database, redb::Error> {
    let mut builder = Database::builder();
    // Without the check redb trusts a cleanly closed file, and may panic on a damaged page.
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    let open =
        |file| Ok(builder.create_with_backend(Patient { file: FileBackend::new(file), patience })?);
    let database = if store_exists(dir)? {
        let file = File::options().read(true).write(true).open(dir.join(FILE_NAME))?;
        if file.metadata()?.len() == 0 {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it is empty").into());
        }
        open(file)?
    } else {
        create(open, dir, owner)?
    };
    // On every start, because the process that created the store may have died before this line.
    for dir in dir.ancestors().take(2) {
        File::open(dir)?.sync_all()?;
    }
    let found: Option<Owner> = get(&database.begin_read()?.open_table(STATE)?, OWNER)?;
    let problem = match found {
        Some(found) if found == *owner || (found.id == owner.id && !is_final) => {
            make_private(&dir.join(FILE_NAME));
            return Ok(database);
        }
        Some(found) => format!(
            "it belongs to {} of cluster {}, not to {} of cluster {}",
            found.id, found.cluster_id, owner.id, owner.cluster_id
        ),
        None => "it does not say whom it belongs to".to_owned(),
    };
    Err(io::Error::new(io::ErrorKind::InvalidData, problem).into())
}

fn create(
    open: impl FnOnce(File) -> Result<Database, redb::Error>,
    dir: &Path,
    owner: &Owner,
) -> Result<Database, redb::Error> {
    fs::create_dir_all(dir)?;
    let unfinished = dir.join(UNFINISHED_NAME);
    // Empties whatever an interrupted first start left.
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(true).mode(PRIVATE);
    let database = open(options.open(&unfinished)?)?;
    let transaction = database.begin_write()?;
    transaction.open_table(LOG)?;
    put(&transaction, OWNER, owner)?;
    transaction.commit()?;
    fs::rename(unfinished, dir.join(FILE_NAME))?;
    Ok(database)
}

/// Only a file's owner can do this, and a broker that is not the owner must still start.
fn make_private(path: &Path) {
    if let Err(error) = fs::set_permissions(path, Permissions::from_mode(PRIVATE)) {
        tracing::warn!("cannot make {} private to its owner: {error}", path.display());
    }
}

fn to_io(error: redb::Error) -> io::Error {
    match error {
        redb::Error::Io(error) => error,
        other => io::Error::other(other.to_string()),
    }
}
