//! Links, by which this cluster follows another as a client. `docs/design/links.md` has the design.
//!
//! Every broker keeps a `session` with each running link's `source`. Its shards `copy` the partitions that
//! they lead, and its coordinators get their groups' `offsets`. One broker also makes the metadata follow,
//! by a `plan`. An operator's requests are served by `admin`, `status` and `promote`, on any broker.

mod admin;
mod copy;
pub mod envelope;
mod offsets;
mod plan;
mod promote;
mod session;
mod source;
mod status;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use session::Session;
use source::{Asked, Source};
use tailrace_coordinator::group::Coordinator;
use tailrace_metadata::{Image, Link, LinkChange, LinkEdit, LinkState, NodeId, Refusal};
use tailrace_quorum::Cluster;
use tailrace_report::link::{PartitionProgress, Progress, Request};
use tailrace_runtime::ShardHandle;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::catalog::Catalog;
use crate::peers::Peers;
use crate::replication::Replication;
use crate::shard::Shard;
use crate::share::StateClient;

/// How long another broker has to copy its groups' offsets. It answers all else at once.
const PEER_PATIENCE: Duration = Duration::from_secs(60);

/// A session that cannot start is tried again this often.
const START_AGAIN_AFTER: Duration = Duration::from_secs(5);

type Sessions = BTreeMap<u64, Arc<Session>>;

/// One broker's part in every link.
pub struct Links {
    node: NodeId,
    cluster: Cluster,
    catalogs: watch::Receiver<Catalog>,
    shards: ShardHandle<Shard>,
    groups: Arc<Coordinator>,
    share_states: Arc<StateClient>,
    peers: Peers,
    /// Those of the running links, by id. It is marked as changed when one has a new layout, too.
    sessions: watch::Sender<Sessions>,
    /// What each shard last said of its partitions, with their links.
    progress: Mutex<Vec<Vec<(u64, PartitionProgress)>>>,
    is_stopped: watch::Sender<bool>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Links {
    pub fn new(
        cluster: Cluster,
        catalogs: watch::Receiver<Catalog>,
        shards: ShardHandle<Shard>,
        (groups, share_states): (Arc<Coordinator>, Arc<StateClient>),
        replication: Arc<Replication>,
    ) -> Links {
        Links {
            node: replication.node,
            cluster,
            catalogs,
            progress: Mutex::new(vec![Vec::new(); shards.shard_count()]),
            shards,
            groups,
            share_states,
            peers: Peers::new(replication, "links", PEER_PATIENCE),
            sessions: watch::Sender::default(),
            is_stopped: watch::Sender::new(false),
        }
    }

    /// Does this broker's part until [`Links::stop`]. Must be run on the control runtime.
    pub async fn run(self: Arc<Self>) {
        let on_shards = (0..self.shards.shard_count()).map(|shard| {
            let links = self.clone();
            self.shards.run(shard, move |shard| copy::run(shard, links))
        });
        let on_shards = join_all(Vec::from_iter(on_shards));
        let keeping = async {
            tokio::select! {
                () = self.stopped() => {}
                () = self.keep_sessions() => {}
            }
        };
        tokio::join!(on_shards, keeping);
        self.sessions.send_replace(Sessions::new());
    }

    pub fn stop(&self) {
        self.is_stopped.send_replace(true);
    }

    async fn stopped(&self) {
        let _ = self.is_stopped.subscribe().wait_for(|it| *it).await;
    }

    /// Keeps a session for each running link, and starts it anew when the way to its source changes.
    async fn keep_sessions(self: &Arc<Self>) {
        let (mut catalogs, mut tasks) = (self.catalogs.clone(), BTreeMap::new());
        loop {
            let image = catalogs.borrow_and_update().image.clone();
            let running = |id| image.link(id).filter(|it| it.state == LinkState::Running);
            let mut sessions = self.sessions.borrow().clone();
            sessions.retain(|&id, session| running(id).is_some_and(|it| it.source == session.way));
            tasks.retain(|id, _| sessions.contains_key(id));
            let mut has_failed = false;
            for link in Vec::from_iter(image.links().filter_map(|it| running(it.id))) {
                if sessions.contains_key(&link.id) {
                    continue;
                }
                match Session::new(link).await.map(Arc::new) {
                    Ok(session) => {
                        let task: &mut JoinSet<()> = tasks.entry(link.id).or_default();
                        task.spawn(session.clone().run(self.clone()));
                        sessions.insert(link.id, session);
                    }
                    Err(why) => {
                        has_failed = true;
                        tracing::error!("link {}: {why}", link.name);
                    }
                }
            }
            self.sessions.send_replace(sessions);
            tokio::select! {
                Ok(()) = catalogs.changed() => {}
                () = tokio::time::sleep(START_AGAIN_AFTER), if has_failed => {}
                else => return,
            }
        }
    }

    fn catalog(&self) -> Catalog {
        self.catalogs.borrow().clone()
    }

    /// The newest that this node has, which the catalog may not show yet.
    fn image(&self) -> Arc<Image> {
        self.cluster.images().borrow().clone()
    }

    fn session(&self, link: u64) -> Option<Arc<Session>> {
        self.sessions.borrow().get(&link).cloned()
    }

    /// Its session's if it runs, since that knows more brokers than the link's addresses.
    async fn source(&self, link: &Link) -> Asked<Arc<Source>> {
        match self.session(link.id).filter(|it| it.way == link.source) {
            Some(session) => Ok(session.source.clone()),
            None => Source::new(&link.name, &link.source).await.map(Arc::new),
        }
    }

    async fn edit(&self, link: &Link, edit: LinkEdit) -> Result<(), Refusal> {
        let mut outcomes = self.cluster.change_links(vec![LinkChange::Of(link.id, edit)]).await;
        outcomes.pop().expect("each change has an outcome")
    }

    /// What this broker knows of a link.
    pub fn progress(&self, link: u64) -> Progress {
        let all = lock(&self.progress);
        let own = all.iter().flatten().filter(|it| it.0 == link).map(|it| it.1.clone());
        let session = self.session(link).map(|it| it.progress()).unwrap_or_default();
        Progress { partitions: own.collect(), ..session }
    }

    /// How many bytes this broker has copied through a link since that last began to run.
    pub fn copied_bytes(&self, link: u64) -> u64 {
        self.session(link).map_or(0, |it| it.copied_bytes())
    }

    /// What each of the other active brokers answers within `patience`.
    async fn ask_peers<T: DeserializeOwned>(
        &self,
        request: &Request,
        patience: Duration,
    ) -> Vec<Result<T, String>> {
        let (image, request) = (&*self.image(), &envelope::request(request));
        let others = image.brokers().map(|it| it.id);
        let others = Vec::from_iter(others.filter(|&it| it != self.node && image.is_active(it)));
        let calls = others.iter().map(|&node| {
            tokio::time::timeout(patience, self.peers.try_call((image, node), request, 0))
        });
        let responses = join_all(Vec::from_iter(calls)).await;
        let answers = others.iter().zip(responses).map(|(node, response)| {
            let response = response.unwrap_or_else(|_| Err("it does not answer".to_owned()));
            response.and_then(envelope::read).map_err(|why| format!("broker {node}: {why}"))
        });
        answers.collect()
    }
}
