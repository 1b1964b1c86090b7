//! Several nodes in one process, on a network that a test can cut.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_config::Address;
use tailrace_metadata::{NodeId, format_id, random_id};
use tailrace_protocol::client::{Dialer, SecurityProtocol};
use tempfile::{TempDir, tempdir};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::error::ClusterError;
use crate::{Cluster, Reach, Setup};

pub const FETCH_TIMEOUT: Duration = Duration::from_secs(1);
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A data directory.
pub struct Disk {
    dir: TempDir,
    pub id: Uuid,
}

impl Disk {
    pub fn new() -> Arc<Disk> {
        Arc::new(Disk { dir: tempdir().unwrap(), id: random_id() })
    }

    pub fn path(&self) -> &std::path::Path {
        self.dir.path()
    }

    /// The store of a node that is not running.
    pub fn copy(&self) -> Vec<u8> {
        std::fs::read(self.dir.path().join("raft.redb")).unwrap()
    }

    pub fn restore(&self, copy: &[u8]) {
        let restored = self.dir.path().join("restored");
        std::fs::write(&restored, copy).unwrap();
        std::fs::rename(restored, self.dir.path().join("raft.redb")).unwrap();
    }

    pub fn alone(&self, node: i32) -> Setup {
        let setup = Setup::alone(self.dir.path(), NodeId(node), self.id, &format_id(self.id));
        Setup { is_cluster_id_final: false, fetch_timeout: FETCH_TIMEOUT, ..setup }
    }
}

#[derive(Default)]
struct State {
    running: BTreeMap<i32, Cluster>,
    disks: BTreeMap<i32, Arc<Disk>>,
    /// Their connections swallow everything, from then on.
    isolated: BTreeSet<i32>,
    /// Connections between these two are closed, and so are new ones.
    reset_link: Option<[i32; 2]>,
}

#[derive(Clone, Default)]
pub struct Network(watch::Sender<State>);

impl Network {
    /// Starts every node, each with all of them as voters.
    pub async fn of(voters: &[i32]) -> Network {
        let network = Network::default();
        network.start_all(voters, voters).await;
        network
    }

    /// The same, with each node's setup changed.
    pub async fn with(voters: &[i32], change: impl Fn(i32, Setup) -> Setup) -> Network {
        let network = Network::default();
        let start = async |&node: &i32| {
            let setup = change(node, network.setup(node, &network.disk(node), voters).await);
            network.plug_in(Cluster::open(setup).await.unwrap(), node).join().await.unwrap();
        };
        join_all(voters.iter().map(start)).await;
        network
    }

    pub fn node(&self, node: i32) -> Cluster {
        self.0.borrow().running[&node].clone()
    }

    pub fn disk(&self, node: i32) -> Arc<Disk> {
        self.0.send_modify(|it| _ = it.disks.entry(node).or_insert_with(Disk::new));
        self.0.borrow().disks[&node].clone()
    }

    /// For a process that is not yet on the network.
    pub async fn setup(&self, node: i32, disk: &Disk, voters: &[i32]) -> Setup {
        let mut listed = BTreeMap::new();
        for &voter in voters {
            listed.insert(NodeId(voter), self.route(node, voter).await);
        }
        let dialer = Dialer::new(SecurityProtocol::Plaintext, None, None).unwrap();
        let reach = Reach {
            voters: listed,
            seeds: Vec::new(),
            listener: "C".into(),
            dialer,
            is_broker: true,
        };
        Setup { reach: Some(reach), join_timeout: PATIENCE, ..disk.alone(node) }
    }

    pub async fn open(&self, node: i32, voters: &[i32]) -> Cluster {
        let setup = self.setup(node, &self.disk(node), voters).await;
        self.plug_in(Cluster::open(setup).await.unwrap(), node)
    }

    pub fn plug_in(&self, cluster: Cluster, node: i32) -> Cluster {
        self.0.send_modify(|it| _ = it.running.insert(node, cluster.clone()));
        cluster
    }

    pub async fn start(&self, node: i32, voters: &[i32]) -> Result<(), ClusterError> {
        self.open(node, voters).await.join().await
    }

    pub async fn start_all(&self, nodes: &[i32], voters: &[i32]) {
        let started = join_all(nodes.iter().map(|&node| self.start(node, voters))).await;
        started.into_iter().for_each(Result::unwrap);
    }

    /// Without handing over.
    pub async fn stop(&self, node: i32) {
        let cluster = self.node(node);
        self.0.send_modify(|it| _ = it.running.remove(&node));
        cluster.shutdown().await.unwrap();
    }

    pub async fn wipe(&self, node: i32) {
        self.stop(node).await;
        self.0.send_modify(|it| _ = it.disks.remove(&node));
    }

    pub fn isolate(&self, node: i32, is_isolated: bool) {
        self.0.send_modify(|it| {
            _ = if is_isolated { it.isolated.insert(node) } else { it.isolated.remove(&node) }
        });
    }

    pub fn reset_link(&self, ends: Option<[i32; 2]>) {
        self.0.send_modify(|it| it.reset_link = ends);
    }

    /// Waits for a leader that is not isolated.
    pub async fn leader(&self) -> i32 {
        eventually(async || {
            let state = self.0.borrow();
            let mut heard = state.running.iter().filter(|(id, _)| !state.isolated.contains(id));
            heard.find(|(_, it)| it.leadership().borrow().is_some()).map(|(&id, _)| id)
        })
        .await
    }

    /// Waits until the voters are exactly these nodes, with the disks that they now have.
    pub async fn voters_become(&self, nodes: &[i32]) {
        let wanted: Vec<_> = nodes.iter().map(|&it| (it, self.disk(it).id)).collect();
        eventually(async || {
            let voters = self.node(nodes[0]).describe_quorum().await.unwrap().voters;
            voters.iter().map(|it| (it.node.0, it.directory)).eq(wanted.clone()).then_some(())
        })
        .await;
    }

    async fn route(&self, from: i32, to: i32) -> Address {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let network = self.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(network.clone().carry(stream, from, to));
            }
        });
        Address { host: "127.0.0.1".into(), port }
    }

    async fn carry(self, mut stream: TcpStream, from: i32, to: i32) {
        let Some(cluster) = self.0.borrow().running.get(&to).cloned() else { return };
        stream.set_nodelay(true).unwrap();
        let (mut near, far) = tokio::io::duplex(1 << 16);
        tokio::spawn(async move {
            cluster.serve_peer(Box::new(far), Ipv4Addr::LOCALHOST.into(), &|| Ok(())).await;
        });
        let (mut cuts, mut stops) = (self.0.subscribe(), self.0.subscribe());
        let is_cut = |it: &State| from != to && [from, to].iter().any(|n| it.isolated.contains(n));
        let is_reset = |it: &State| [Some([from, to]), Some([to, from])].contains(&it.reset_link);
        tokio::select! {
            biased;
            _ = cuts.wait_for(is_cut) => {}
            _ = stops.wait_for(|it| !it.running.contains_key(&to) || is_reset(it)) => return,
            _ = tokio::io::copy_bidirectional(&mut stream, &mut near) => return,
        }
        let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    }
}

pub async fn eventually<T>(mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let looking = async {
        loop {
            match look().await {
                Some(found) => return found,
                None => sleep(Duration::from_millis(10)).await,
            }
        }
    };
    timeout(PATIENCE, looking).await.expect("the condition never held")
}
