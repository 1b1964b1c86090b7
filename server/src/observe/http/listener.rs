//! Accepts HTTP connections, and bounds their number and their time.

use std::collections::VecDeque;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::middleware::from_fn_with_state;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tailrace_config::Settings;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::hosts::{Hosts, screen};
use super::routes::routes;
use crate::observe::status::Status;

/// One more closes the oldest, so that idle connections cannot keep a probe out.
const MAX_CONNECTIONS: usize = 64;

const MAX_HEAD_BYTES: usize = 16 << 10;
const HEAD_WITHIN: Duration = Duration::from_secs(5);

/// A connection carries one request, and is closed after this long.
const DONE_WITHIN: Duration = Duration::from_secs(30);

/// The pause after a failed accept, which is most often a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// Serves until the current runtime ends.
pub fn serve(socket: TcpListener, status: Arc<Status>, settings: &Settings) -> io::Result<()> {
    let hosts = Arc::new(Hosts::new(socket.local_addr()?.ip(), settings));
    let routes = routes(status, settings).layer(from_fn_with_state(hosts, screen));
    tokio::spawn(accept(tokio::net::TcpListener::from_std(socket)?, routes));
    Ok(())
}

async fn accept(socket: tokio::net::TcpListener, routes: Router) {
    let service = TowerToHyperService::new(routes);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN);
    http.max_buf_size(MAX_HEAD_BYTES).keep_alive(false).half_close(true);
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let stream = match socket.accept().await {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                tracing::warn!("cannot accept an HTTP connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        open.retain(|task| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        let connection = http.serve_connection(TokioIo::new(stream), service.clone());
        open.push_back(tokio::spawn(async { _ = timeout(DONE_WITHIN, connection).await }));
    }
}
