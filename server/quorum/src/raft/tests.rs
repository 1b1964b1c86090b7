use std::path::Path;
use std::time::Duration;

use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader, RaftSnapshotBuilder, StorageError};
use tailrace_metadata::{Command, NodeId, Outcome, State};
use tempfile::{TempDir, tempdir};
use uuid::Uuid;

use super::cluster::Cluster;
use super::host::Setup;
use super::log::Log;
use super::machine::Machine;
use super::records::{Owner, Record};
use super::store::Store;
use super::timing::{ENTRIES_KEPT_BEHIND_SNAPSHOT, ENTRIES_PER_SNAPSHOT};
use super::types::{Entry, LogId, Membership, RaftId, SnapshotMeta, Types, Vote};

impl From<u64> for RaftId {
    fn from(node: u64) -> Self {
        Self { node: NodeId(node as i32), directory: Uuid::nil() }
    }
}

async fn store(dir: &Path) -> Store {
    Store::open(
        dir,
        Owner { id: 1.into(), cluster_id: "c".into() },
        true,
        std::sync::Arc::new(|| true),
    )
    .await
    .unwrap()
}

async fn quorum(dir: &Path) -> Cluster {
    let quorum = Cluster::open(Setup::alone(dir, NodeId(1), Uuid::nil(), "c")).await.unwrap();
    quorum.join().await.unwrap();
    quorum
}

fn log_of(cluster: &Cluster) -> Log {
    Log(cluster.host.process.store.clone())
}

fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(Vote::new(term, 1.into()).leader_id, index)
}

async fn allocate(quorum: &Cluster) -> Outcome {
    quorum.write(Command::AllocateProducerIds { count: 1 }).await.unwrap()
}

struct Fresh;

impl StoreBuilder<Types, Log, Machine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let dir = tempdir().unwrap();
        let store = store(dir.path()).await;
        Ok((dir, Log(store.clone()), Machine::load(store).await.unwrap()))
    }
}

#[tokio::test]
async fn store_passes_openrafts_suite() {
    Suite::test_all(Fresh).await.unwrap();
}

#[tokio::test]
async fn log_is_compacted_and_a_restart_resumes_from_the_snapshot() {
    let dir = tempdir().unwrap();
    let first = quorum(dir.path()).await;
    let mut written = 0;
    let compacted = async {
        while log_of(&first).get_log_state().await.unwrap().last_purged_log_id.is_none() {
            allocate(&first).await;
            written += 1;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), compacted).await.unwrap();
    let entries = log_of(&first).try_get_log_entries(..).await.unwrap();
    assert!(entries[0].log_id.index >= ENTRIES_PER_SNAPSHOT - ENTRIES_KEPT_BEHIND_SNAPSHOT);
    first.shutdown().await.unwrap();

    let second = quorum(dir.path()).await;
    assert_eq!(allocate(&second).await, Outcome::ProducerIds(written..written + 1));
    second.shutdown().await.unwrap();
}

#[tokio::test]
async fn first_start_resumes_after_a_crash_between_any_two_writes() {
    for writes_done in 0..=4 {
        let dir = tempdir().unwrap();
        let mut log = Log(store(dir.path()).await);
        let members = Membership::new_with_defaults(vec![[1.into()].into()], []);
        if writes_done >= 1 {
            let entry = Entry { log_id: log_id(0, 0), payload: EntryPayload::Membership(members) };
            log.blocking_append([entry]).await.unwrap();
        }
        if writes_done >= 2 {
            log.save_vote(&Vote::new(1, 1.into())).await.unwrap();
        }
        if writes_done >= 3 {
            log.save_vote(&Vote::new_committed(1, 1.into())).await.unwrap();
        }
        if writes_done >= 4 {
            let entry = Entry { log_id: log_id(1, 1), payload: EntryPayload::Blank };
            log.blocking_append([entry]).await.unwrap();
        }
        log.0.close().await.unwrap();
        let quorum = quorum(dir.path()).await;
        assert_eq!(quorum.images().borrow().cluster_id(), "c");
        quorum.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn installed_snapshot_is_published_and_outlives_an_older_build() {
    let (_dir, log, mut machine) = Fresh.build().await.unwrap();
    let mut older = machine.get_snapshot_builder().await;
    let mut state = State::default();
    state.apply(Command::AllocateProducerIds { count: 5 });
    let meta = SnapshotMeta { last_log_id: Some(log_id(1, 9)), ..Default::default() };
    machine.install_snapshot(&meta, state.encode().unwrap()).await.unwrap();
    assert_eq!(**machine.published().images.borrow(), state.image);
    older.build_snapshot().await.unwrap();
    assert_eq!(**Machine::load(log.0).await.unwrap().published().images.borrow(), state.image);
}

#[tokio::test]
async fn storage_failure_fails_the_write_and_closes_the_image_channel() {
    let dir = tempdir().unwrap();
    let quorum = quorum(dir.path()).await;
    let mut images = quorum.images();
    log_of(&quorum).0.close().await.unwrap();
    let error = quorum.write(Command::AllocateProducerIds { count: 1 }).await.unwrap_err();
    assert!(error.to_string().contains("raft.redb"), "{error}");
    let closed = tokio::time::timeout(Duration::from_secs(10), images.changed()).await;
    assert!(closed.unwrap().is_err());
    quorum.shutdown().await.unwrap();
}

#[test]
fn version_1_records_stay_readable() {
    fn check<T: Record>(json: &str) {
        let bytes = format!("\x01{json}").into_bytes();
        assert_eq!(T::decode(&bytes).unwrap().encode().unwrap(), bytes, "{json}");
    }
    let id = r#"{"node":1,"directory":"AAAAAAAAAAAAAAAAAAAAAQ"}"#;
    let at = format!(r#"{{"term":2,"leader":{id},"index":3}}"#);
    let members = format!(r#"{{"voters":[[{id}]],"members":[{id}]}}"#);
    check::<Owner>(&format!(r#"{{"id":{id},"cluster_id":"c"}}"#));
    check::<Vote>(&format!(r#"{{"term":2,"leader":{id},"committed":true}}"#));
    check::<SnapshotMeta>(&format!(
        r#"{{"applied":{at},"membership_at":{at},"membership":{members}}}"#
    ));
    for payload in [
        r#""blank""#,
        r#"{"command":{"allocate_producer_ids":{"count":1}}}"#,
        &format!(r#"{{"membership":{members}}}"#),
    ] {
        check::<Entry>(&format!(r#"{{"id":{at},"payload":{payload}}}"#));
    }
}
