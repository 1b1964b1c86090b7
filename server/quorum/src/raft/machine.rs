//! Feeds committed entries to the [`Image`], publishes the result, and keeps its snapshots.
//!
//! The image lives in memory. A start loads the newest snapshot, and Raft replays the rest.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use redb::ReadableTable;
use tailrace_metadata::{Command, Image, Outcome, RemoteSegments, State};
use tokio::sync::watch;

use super::store::{SNAPSHOT_IMAGE, SNAPSHOT_META, STATE, Store, blocking, get, put};
use super::types::{LogId, Snapshot, SnapshotMeta, Types};

/// A clone is the state at one moment, which is all that building a snapshot needs.
#[derive(Clone)]
pub struct Machine {
    store: Store,
    /// The last entry and membership that `state` reflects.
    position: SnapshotMeta,
    state: State,
    /// Closes when the last clone is gone, which is how shutdown knows that Raft's workers are.
    images: watch::Sender<Arc<Image>>,
    remote_segments: watch::Sender<Arc<RemoteSegments>>,
}

#[derive(Clone)]
pub struct Published {
    pub images: watch::Receiver<Arc<Image>>,
    pub remote_segments: watch::Receiver<Arc<RemoteSegments>>,
}

impl Machine {
    pub async fn load(store: Store) -> io::Result<Self> {
        let (position, state): (_, State) = match read_snapshot(&store).await? {
            Some(Snapshot { meta, snapshot }) => {
                (meta, blocking(move || State::decode(&snapshot)).await?)
            }
            None => Default::default(),
        };
        let images = watch::Sender::new(Arc::new(state.image.clone()));
        let remote_segments = watch::Sender::new(Arc::new(state.remote.clone()));
        Ok(Self { store, position, state, images, remote_segments })
    }

    pub fn published(&self) -> Published {
        let (images, remote_segments) = (self.images.subscribe(), self.remote_segments.subscribe());
        Published { images, remote_segments }
    }

    /// The remote segments go first, so that they are never older than an image.
    fn publish(&self, has_remote: bool, has_image: bool) {
        if has_remote {
            self.remote_segments.send_replace(Arc::new(self.state.remote.clone()));
        }
        if has_image {
            self.images.send_replace(Arc::new(self.state.image.clone()));
        }
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Vec<u8>;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.position.last_log_id, self.position.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.position.last_log_id = Some(entry.log_id);
            let mut outcome = Outcome::Done;
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(members) => {
                    self.position.last_membership =
                        StoredMembership::new(Some(entry.log_id), members);
                }
                EntryPayload::Normal(command) => {
                    let is_remote = matches!(command, Command::ChangeRemote { .. });
                    let is_deletion = matches!(command, Command::DeleteTopics { .. });
                    outcome = self.state.apply(command);
                    // Before the answer, so that a writer can read its own write.
                    self.publish(is_remote || is_deletion, !is_remote);
                }
            }
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, bytes: Vec<u8>) -> io::Result<()> {
        let (state, snapshot) = blocking(move || Ok((State::decode(&bytes)?, bytes))).await?;
        save_snapshot(&self.store, Snapshot { meta: meta.clone(), snapshot }).await?;
        self.position = meta.clone();
        self.state = state;
        self.publish(true, true);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        read_snapshot(&self.store).await
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Vec<u8>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let state = self.state.clone();
        let bytes = blocking(move || state.encode()).await?;
        let snapshot = Snapshot { meta: self.position.clone(), snapshot: bytes };
        save_snapshot(&self.store, snapshot.clone()).await?;
        Ok(snapshot)
    }
}

async fn read_snapshot(store: &Store) -> io::Result<Option<Snapshot>> {
    store
        .read(|transaction| {
            let state = transaction.open_table(STATE)?;
            let Some(meta) = get(&state, SNAPSHOT_META)? else { return Ok(None) };
            let image = state.get(SNAPSHOT_IMAGE)?;
            let image = image.ok_or_else(|| io::Error::other("the snapshot has no image"))?;
            Ok(Some(Snapshot { meta, snapshot: image.value().to_vec() }))
        })
        .await
}

async fn save_snapshot(store: &Store, Snapshot { meta, snapshot }: Snapshot) -> io::Result<()> {
    // A stored snapshot is never of a later leader than the stored vote.
    store.settle().await;
    store
        .write(move |transaction| {
            // A slow build must not replace a newer snapshot that was installed meanwhile.
            let stored: Option<SnapshotMeta> = get(&transaction.open_table(STATE)?, SNAPSHOT_META)?;
            if stored.is_some_and(|stored| stored.last_log_id > meta.last_log_id) {
                return Ok(());
            }
            transaction.open_table(STATE)?.insert(SNAPSHOT_IMAGE, snapshot.as_slice())?;
            put(transaction, SNAPSHOT_META, &meta)
        })
        .await
}
