//! The listeners for clients and brokers, from when their ports are taken until they are served.

use std::net::SocketAddr;

use tailrace_config::{BrokerConfig, Listener};
use tailrace_metadata::Endpoint;
use tailrace_protocol::oauth::Validator;
use tailrace_protocol::tls::Acceptor;

use super::error::Error;
use crate::net::{Addresses, Bound};

pub struct ClientPorts {
    pub listeners: Vec<Bound>,
    pub addresses: Addresses,
}

impl ClientPorts {
    /// It blocks.
    pub fn bind(config: &BrokerConfig) -> Result<ClientPorts, Error> {
        let bind = |it: &Listener| {
            let tls = it.tls.as_ref().map(|tls| Acceptor::load(&it.name, tls));
            let tls = tls.transpose().map_err(Error::new)?;
            Bound::bind(it, tls, Validator::of(it).map_err(Error::new)?, config)
                .map_err(|cause| Error::during(format!("listen on {}:{}", it.host, it.port), cause))
        };
        let listeners: Vec<Bound> = config.listeners.iter().map(bind).collect::<Result<_, _>>()?;
        let addresses = Addresses::resolve(config)
            .map_err(|cause| Error::during("look up max.connections.per.ip.overrides", cause))?;
        Ok(ClientPorts { listeners, addresses })
    }

    /// What clients are told.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        self.listeners.iter().map(|bound| bound.advertised.clone()).collect()
    }

    pub fn by_name(&self) -> Vec<(String, SocketAddr)> {
        self.listeners.iter().map(|it| (it.advertised.listener.clone(), it.address)).collect()
    }

    /// Stops refusing connections.
    pub fn listen(&self, config: &BrokerConfig) -> Result<(), Error> {
        self.listeners.iter().try_for_each(|bound| {
            let during = |cause| Error::during(format!("listen on {}", bound.address), cause);
            bound.listen(config).map_err(during)
        })
    }
}
