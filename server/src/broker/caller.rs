//! The main thread's link with the program that started the broker.

use std::net::SocketAddr;
use std::sync::mpsc;

use tailrace_runtime::ShardHandle;
use tokio::sync::watch;

use crate::shard::Shard;

pub struct Started {
    pub address: SocketAddr,
    /// Each listener, by name.
    pub listeners: Vec<(String, SocketAddr)>,
    pub http_address: Option<SocketAddr>,
    /// `None` on a node that is only a controller.
    pub shards: Option<ShardHandle<Shard>>,
    /// The control runtime, and the quorum's.
    #[cfg(test)]
    pub runtimes: [tokio::runtime::Handle; 2],
}

pub struct Caller {
    report: mpsc::Sender<Started>,
    /// Closed when the caller wants the broker to stop.
    wanted: watch::Sender<()>,
}

impl Caller {
    pub fn new(report: mpsc::Sender<Started>, wanted: watch::Sender<()>) -> Caller {
        Caller { report, wanted }
    }

    /// Ends its wait for the start.
    pub fn started(&self, started: Started) {
        let _ = self.report.send(started);
    }

    /// `None` if it asks for a stop before `work` is done.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            () = self.wanted.closed() => None,
        }
    }
}
