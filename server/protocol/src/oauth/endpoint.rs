//! Reads one of the identity provider's URLs, within bounds of time and size.
//!
//! It runs on any tokio runtime. Files and name look-ups use that runtime's blocking threads.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, RequestBuilder, Url, redirect};
use rustls::{ClientConfig, RootCertStore};
use serde::Deserialize;
use tailrace_config::OAuthEndpoint;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::client::Stores;
use crate::tls::server_config::provider;
use crate::tls::store::read_file;

pub const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const ANSWER_BYTES_MAX: usize = 1 << 20;

pub struct Endpoint {
    pub config: OAuthEndpoint,
    stores: Option<Arc<Stores>>,
}

/// RFC 6749's answer to a request that is refused.
#[derive(Deserialize)]
struct Refusal {
    error: String,
}

impl Endpoint {
    /// It blocks while it reads the stores.
    pub fn new(config: &OAuthEndpoint) -> Result<Endpoint, String> {
        let stores = config.tls.clone().map(Stores::load).transpose();
        let stores = stores.map_err(|why| format!("cannot use {config}: {why}"))?;
        Ok(Endpoint { config: config.clone(), stores: stores.map(Arc::new) })
    }

    pub fn is_file(&self) -> bool {
        self.config.url.scheme() == "file"
    }

    /// The text of a `file:` URL. It blocks.
    pub fn read_file(url: &Url) -> Result<String, String> {
        let path = url.to_file_path().map_err(|()| "it is not a path")?;
        Ok(text(&read_file(&path)?))
    }

    /// The file's text, or the answer to the request that `request` makes.
    pub async fn read(
        &self,
        within: Duration,
        request: impl FnOnce(&Client, Url) -> RequestBuilder,
    ) -> Result<String, String> {
        let url = self.config.url.clone();
        let read = async {
            if self.is_file() {
                return spawn_blocking(move || Endpoint::read_file(&url)).await.map_err(cause)?;
            }
            answer(request(&self.client().await?, url)).await
        };
        timeout(within, read).await.map_err(|_| format!("there was no answer within {within:?}"))?
    }

    /// A new one each time, which follows the stores and ties no connection to one runtime.
    async fn client(&self) -> Result<Client, String> {
        let tls = match self.stores.clone() {
            Some(stores) => {
                Arc::unwrap_or_clone(spawn_blocking(move || stores.current()).await.map_err(cause)?)
            }
            None => ClientConfig::builder_with_provider(Arc::new(provider()))
                .with_safe_default_protocol_versions()
                .map_err(cause)?
                .with_root_certificates(RootCertStore::empty())
                .with_no_client_auth(),
        };
        let builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(redirect::Policy::none())
            .http1_only()
            .user_agent(concat!("tailrace/", env!("CARGO_PKG_VERSION")));
        if self.config.is_loopback() { builder.no_proxy() } else { builder }.build().map_err(cause)
    }
}

async fn answer(request: RequestBuilder) -> Result<String, String> {
    let mut response = request.header("accept", "application/json").send().await.map_err(cause)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(cause)? {
        if body.len() + chunk.len() > ANSWER_BYTES_MAX {
            return Err("the answer is larger than 1 MiB".to_owned());
        }
        body.extend_from_slice(&chunk);
    }
    match (response.status(), serde_json::from_slice(&body)) {
        (status, _) if status.is_success() => Ok(text(&body)),
        (status, Ok(Refusal { error })) => {
            Err(format!("the answer is {status}, {:?}", format!("{error:.60}")))
        }
        (status, Err(_)) => Err(format!("the answer is {status}")),
    }
}

fn text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// reqwest's own message says only that the request failed.
fn cause(error: impl Error + 'static) -> String {
    let causes = std::iter::successors(Some(&error as &dyn Error), |it| (*it).source());
    causes.last().unwrap_or(&error).to_string()
}
