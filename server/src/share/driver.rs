//! The task behind one share partition. It loads the state, and then stores each change of the window
//! and ends its locks on time. One write is in flight, and changes that come meanwhile share the next.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{ReadShareGroupStateRequest, WriteShareGroupStateRequest};
use tailrace_config::OffsetReset;
use tailrace_coordinator::share::{NO_OFFSET, State};
use tailrace_engine::local::Visibility;
use tailrace_runtime::{Backoff, IoOwner, ShardHandle, now_ms};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::partition::{SharePartition, Task};
use super::states::StateClient;
use super::table::SharePartitions;
use crate::catalog::Catalog;
use crate::partition::{OffsetQuery, list_offsets};
use crate::shard::Shard;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));

/// How long one that has been deposed stays to say so, while the metadata may not show it.
const DEPOSED_FOR: Duration = Duration::from_secs(1);

/// For a search by time that needs the remote store.
const REMOTE_WITHIN: Duration = Duration::from_secs(30);

/// What every driver needs of its broker.
pub struct Surroundings {
    pub states: Arc<StateClient>,
    pub catalogs: watch::Receiver<Catalog>,
    pub shards: ShardHandle<Shard>,
}

pub struct Driver {
    pub table: Arc<SharePartitions>,
    pub partition: Arc<SharePartition>,
    /// Whose share of a disk the search for a first offset takes.
    pub io_owner: IoOwner,
}

enum End {
    /// Another broker leads, or the topic has gone.
    Deposed,
    /// The state has been reset or deleted.
    Replaced,
    /// It has left the table.
    Idle,
}

impl Driver {
    pub async fn run(self) {
        match self.serve().await {
            End::Deposed => {
                self.partition.close(NotLeaderOrFollower);
                sleep(DEPOSED_FOR).await;
                self.table.remove(&self.partition);
            }
            End::Replaced => {
                self.table.remove(&self.partition);
                self.partition.close(InvalidRecordState);
            }
            End::Idle => {}
        }
    }

    async fn serve(&self) -> End {
        let (partition, mut backoff) = (&self.partition, BACKOFF);
        while self.is_led() {
            if self.table.remove_if_idle(partition) {
                return End::Idle;
            }
            let task = partition.next_task();
            let is_open = !matches!(task, Task::Load);
            let outcome = match task {
                Task::Load => self.load().await,
                Task::Check(state_epoch) => match self.read().await {
                    Ok(state) if state.state_epoch != state_epoch => Err(FencedStateEpoch),
                    read => read.map(drop).inspect_err(|_| partition.check_soon()),
                },
                Task::Write(state, waiting) => {
                    let states = &self.table.surroundings.states;
                    let written =
                        states.call_one::<WriteShareGroupStateRequest>(&partition.key, state).await;
                    partition.end_write(waiting, written.is_ok());
                    written
                }
                Task::Wait(pause) => {
                    let _ = timeout(pause, partition.changed.notified()).await;
                    continue;
                }
            };
            match outcome {
                Ok(()) => backoff.reset(),
                Err(FencedLeaderEpoch) => return End::Deposed,
                // The latter is Kafka's code for a state that does not exist.
                Err(FencedStateEpoch | InvalidRequest) if is_open => return End::Replaced,
                Err(code) => {
                    if backoff.is_at_longest() {
                        self.complain(code);
                    }
                    sleep(backoff.fail()).await;
                }
            }
        }
        End::Deposed
    }

    fn complain(&self, code: ResponseError) {
        let (group, partition) = (&self.partition.key.group, self.partition.key.partition);
        let why = match code {
            InvalidRequest => "it has no state there".to_owned(),
            code => format!("its state cannot be read or stored: {code}"),
        };
        self.table.complaints.warn(format_args!(
            "share group {:?} gets no records of partition {} of topic {}, since {why}",
            &group[..group.floor_char_boundary(255)],
            partition.index,
            partition.topic
        ));
    }

    /// The shard that made it may have had newer metadata.
    fn is_led(&self) -> bool {
        let (catalog, place) = (self.table.surroundings.catalogs.borrow(), self.partition.place);
        catalog.image.partition(place.key).is_some_and(|it| it.leader_epoch <= place.epoch)
    }

    async fn read(&self) -> Result<State, ResponseError> {
        let (states, partition) = (&self.table.surroundings.states, &self.partition);
        states.call_one::<ReadShareGroupStateRequest>(&partition.key, partition.place.epoch.0).await
    }

    async fn load(&self) -> Result<(), ResponseError> {
        let mut state = self.read().await?;
        let is_stored = state.start_offset != NO_OFFSET;
        if !is_stored {
            state.start_offset = self.first_offset().await?;
        }
        self.partition.open(&state, is_stored);
        Ok(())
    }

    /// By `share.auto.offset.reset`.
    async fn first_offset(&self) -> Result<i64, ResponseError> {
        let (place, rules, io_owner) =
            (self.partition.place, self.partition.rules(), self.io_owner);
        let query = match rules.offset_reset {
            OffsetReset::Earliest => OffsetQuery::Earliest,
            OffsetReset::Latest => OffsetQuery::Latest,
            OffsetReset::ByDuration(age) => {
                let age_ms = age.as_millis().try_into().unwrap_or(i64::MAX);
                OffsetQuery::AtTime(now_ms().saturating_sub(age_ms).max(0))
            }
        };
        let visibility =
            if rules.reads_committed { Visibility::LastStable } else { Visibility::HighWatermark };
        let find = move |owner: Rc<Shard>| async move {
            // The end comes first, so that no record falls between it and a search that finds nothing.
            let queries = [OffsetQuery::Latest, query].map(|query| Ok((place, query))).into();
            let deadline = Instant::now() + REMOTE_WITHIN;
            let mut offset = None;
            for listed in list_offsets(&owner, queries, visibility, io_owner, deadline).await {
                offset = listed?.map(|it| it.offset.0).or(offset);
            }
            offset.ok_or(OffsetNotAvailable)
        };
        self.table
            .surroundings
            .shards
            .run(place.shard, find)
            .await
            .unwrap_or(Err(NotLeaderOrFollower))
    }
}
