//! The listeners for clients and brokers, from when their ports are taken until they are served.

use std::net::SocketAddr;

use tailrace_config::{BrokerConfig, Listener, Settings};
use tailrace_metadata::Endpoint;
use tailrace_protocol::oauth::Validator;
use tailrace_protocol::tls::Acceptor;

use super::error::Error;
use crate::net::{AddressLimits, Bound};

pub struct ClientPorts {
    pub listeners: Vec<Bound>,
    pub addresses: AddressLimits,
}

impl ClientPorts {
    /// It blocks.
    pub fn bind(settings: &Settings) -> Result<ClientPorts, Error> {
        let config = settings.broker();
        let bind = |it: &Listener| {
            let tls = it.tls.as_ref().map(|tls| Acceptor::load(&it.name, tls));
            let tls = tls.transpose().map_err(Error::new)?;
            Bound::bind(it, tls, Validator::of(it).map_err(Error::new)?, config)
                .map_err(|cause| Error::during(format!("listen on {}:{}", it.host, it.port), cause))
        };
        let listeners: Vec<Bound> = config.listeners.iter().map(bind).collect::<Result<_, _>>()?;
        let (addresses, failures) = AddressLimits::default().resolve(&settings.connection_limits());
        if !failures.is_empty() {
            let cause = std::io::Error::other(failures.join("; "));
            return Err(Error::during("look up max.connections.per.ip.overrides", cause));
        }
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
