//! The redb file that holds the Raft log, the vote and the newest snapshot.
//!
//! Every call runs on a blocking thread, and a write is synced when it returns. The file gets its
//! name only once it has its tables and its owner, so a crash leaves a whole store or none.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable};
use redb::{TableDefinition, WriteTransaction};

use super::records::{Owner, Record};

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
pub const VOTE: &str = "vote";
pub const PURGED: &str = "purged";
pub const SNAPSHOT_META: &str = "snapshot_meta";
pub const SNAPSHOT_IMAGE: &str = "snapshot_image";

/// Whether a metadata store has been created in `dir`. It blocks.
pub fn store_exists(dir: &Path) -> io::Result<bool> {
    dir.join(FILE_NAME).try_exists()
}

/// Called on a blocking thread before each write, to make room on the disk. False if there is none.
pub type BeforeWrite = Arc<dyn Fn() -> bool + Send + Sync>;

#[derive(Clone)]
pub struct Store {
    /// `None` once closed. Transactions share the lock, so closing waits for them.
    database: Arc<RwLock<Option<Database>>>,
    path: Arc<PathBuf>,
    before_write: BeforeWrite,
}

impl Store {
    /// Opens the store in `dir`, creating both if needed.
    pub async fn open(dir: &Path, owner: Owner, before_write: BeforeWrite) -> io::Result<Self> {
        let dir = std::path::absolute(dir)?;
        let path = Arc::new(dir.join(FILE_NAME));
        let make_room = before_write.clone();
        let database = blocking(move || {
            make_room();
            open_database(&dir, &owner).map_err(to_io)
        })
        .await?;
        Ok(Self { database: Arc::new(RwLock::new(Some(database))), path, before_write })
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&ReadTransaction) -> Result<T, redb::Error> + Send + 'static,
    ) -> io::Result<T> {
        self.with_database(|database| read(&database.begin_read()?)).await
    }

    /// Whether the disk can take a write now.
    pub async fn has_room(&self) -> bool {
        let before_write = self.before_write.clone();
        tokio::task::spawn_blocking(move || before_write()).await.unwrap_or(false)
    }

    /// Makes all of `write`'s changes durable, or none.
    pub async fn write(
        &self,
        write: impl FnOnce(&WriteTransaction) -> Result<(), redb::Error> + Send + 'static,
    ) -> io::Result<()> {
        let before_write = self.before_write.clone();
        self.with_database(move |database| {
            before_write();
            let transaction = database.begin_write()?;
            write(&transaction)?;
            Ok(transaction.commit()?)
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

fn open_database(dir: &Path, owner: &Owner) -> Result<Database, redb::Error> {
    let mut builder = Database::builder();
    // Without the check redb trusts a cleanly closed file, and may panic on a damaged page.
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    let database = if store_exists(dir)? {
        builder.open(dir.join(FILE_NAME))?
    } else {
        create(&builder, dir, owner)?
    };
    // On every start, because the process that created the store may have died before this line.
    for dir in dir.ancestors().take(2) {
        File::open(dir)?.sync_all()?;
    }
    let found: Option<Owner> = get(&database.begin_read()?.open_table(STATE)?, OWNER)?;
    let problem = match found {
        Some(found) if found == *owner => {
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

fn create(builder: &redb::Builder, dir: &Path, owner: &Owner) -> Result<Database, redb::Error> {
    fs::create_dir_all(dir)?;
    let unfinished = dir.join(UNFINISHED_NAME);
    // Empties whatever an interrupted first start left.
    File::options().write(true).create(true).truncate(true).mode(PRIVATE).open(&unfinished)?;
    let database = builder.create(&unfinished)?;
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
