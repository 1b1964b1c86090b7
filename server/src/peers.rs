//! Connections to other brokers. Each has one request in flight.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use kafka_protocol::protocol::Request;
use tailrace_metadata::{Image, NodeId};
use tailrace_protocol::client::Connection;
use tailrace_runtime::LogLimit;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::replication::Replication;

/// To each broker.
const MAX_CONNECTIONS: usize = 32;

pub struct Peers {
    replication: Arc<Replication>,
    client_id: String,
    /// Bounds a whole call, with its wait for a connection.
    patience: Duration,
    pools: Mutex<HashMap<NodeId, Arc<Pool>>>,
    complaints: LogLimit,
}

struct Pool {
    slots: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

impl Peers {
    pub fn new(replication: Arc<Replication>, purpose: &str, patience: Duration) -> Peers {
        let client_id = format!("broker-{}-{purpose}", replication.node);
        Peers {
            replication,
            client_id,
            patience,
            pools: Mutex::default(),
            complaints: LogLimit::default(),
        }
    }

    /// `None` if no answer came. The request may have been carried out, even twice.
    pub async fn call<R: Request>(
        &self,
        (image, node): (&Image, NodeId),
        request: &R,
        version: i16,
    ) -> Option<R::Response> {
        let complain = |why| {
            self.complaints.warn(format!("{} cannot reach broker {node}: {why}", self.client_id))
        };
        self.try_call((image, node), request, version).await.map_err(complain).ok()
    }

    /// The same, for a caller that reports why no answer came.
    pub async fn try_call<R: Request>(
        &self,
        (image, node): (&Image, NodeId),
        request: &R,
        version: i16,
    ) -> Result<R::Response, String> {
        let pool = {
            let mut pools = self.pools.lock().unwrap_or_else(PoisonError::into_inner);
            pools.retain(|&node, _| image.broker(node).is_some());
            let new = || {
                Arc::new(Pool { slots: Semaphore::new(MAX_CONNECTIONS), idle: Mutex::default() })
            };
            pools.entry(node).or_insert_with(new).clone()
        };
        let idle = || pool.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let call = async {
            let _slot = pool.slots.acquire().await;
            let mut kept = idle().pop();
            loop {
                let is_new = kept.is_none();
                let mut connection = match kept.take() {
                    Some(connection) => connection,
                    None => self.replication.dial(image, node, &self.client_id).await?,
                };
                match connection.call_version(request, version).await {
                    Ok(response) => {
                        idle().push(connection);
                        return Ok(response);
                    }
                    Err(error) if is_new => return Err(error.to_string()),
                    // The other broker has restarted, or found them idle.
                    Err(_) => idle().clear(),
                }
            }
        };
        timeout(self.patience, call).await.unwrap_or_else(|_| Err("it does not answer".into()))
    }
}
