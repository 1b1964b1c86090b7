//! Decides whether a broker serves HTTP, and takes the port.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use tailrace_config::Settings;
use tailrace_config::keys::HTTP_LISTENER as KEY;
use tailrace_runtime::listen;

use super::error::Error;
use crate::net::bind_host;
use crate::observe::Status;

const BACKLOG: i32 = 128;

pub enum HttpPort {
    Off,
    /// The default could not be had, for this reason.
    Missed(Error),
    /// The socket is `None` once it is being served.
    Bound(SocketAddr, Option<TcpListener>),
}

impl HttpPort {
    /// A listener that `is_set` must be had. The default is only tried, and only by a broker that
    /// has the process to itself.
    pub fn bind(
        listener: Option<&(String, u16)>,
        is_set: bool,
        is_dedicated: bool,
    ) -> Result<HttpPort, Error> {
        let Some((host, port)) = listener.filter(|_| is_set || is_dedicated) else {
            return Ok(HttpPort::Off);
        };
        let bound = if cfg!(feature = "http") {
            bind(host, *port).and_then(|socket| Ok((socket.local_addr()?, socket)))
        } else {
            Err(io::Error::other("tailrace-server was built without its `http` feature"))
        };
        match bound.map_err(|cause| Error::during(format!("serve {KEY}={host}:{port}"), cause)) {
            Ok((address, socket)) => Ok(HttpPort::Bound(address, Some(socket))),
            Err(error) if is_set => Err(error),
            Err(error) => Ok(HttpPort::Missed(error)),
        }
    }

    pub fn address(&self) -> Option<SocketAddr> {
        if let HttpPort::Bound(address, _) = self { Some(*address) } else { None }
    }

    /// Serves until the current runtime ends.
    #[cfg_attr(not(feature = "http"), expect(unused_variables))]
    pub fn serve(&mut self, status: &Arc<Status>, settings: &Settings) -> Result<(), Error> {
        #[cfg(feature = "http")]
        if let HttpPort::Bound(_, socket) = self
            && let Some(socket) = socket.take()
        {
            let started = crate::observe::http::serve(socket, status.clone(), settings);
            started.map_err(|cause| Error::during(format!("serve {KEY}"), cause))?;
        }
        Ok(())
    }

    pub fn announce(&self) {
        match self {
            HttpPort::Off => {}
            HttpPort::Missed(error) => {
                tracing::warn!("{error}; there are no metrics or health checks until it is changed")
            }
            HttpPort::Bound(address, _) => {
                tracing::info!(
                    "the status page is at http://{address}/, and metrics are at http://{address}/metrics"
                )
            }
        }
    }
}

/// Unlike a client listener's, the port listens at once.
pub fn bind(host: &str, port: u16) -> io::Result<TcpListener> {
    bind_host(host, |ip| listen((ip, port).into(), BACKLOG, None, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn port_that_cannot_be_had_stops_the_start_only_if_it_was_set() {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let listener = ("127.0.0.1".to_owned(), taken.local_addr().unwrap().port());
        let bind = |is_set, is_dedicated| HttpPort::bind(Some(&listener), is_set, is_dedicated);
        assert!(matches!(bind(false, false), Ok(HttpPort::Off)));
        assert!(matches!(bind(false, true), Ok(HttpPort::Missed(_))));
        let error = bind(true, false).err().unwrap().to_string();
        let cause = if cfg!(feature = "http") { "in use" } else { "`http` feature" };
        assert!(error.contains(KEY.name()) && error.contains(cause), "{error}");
    }
}
