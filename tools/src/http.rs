//! Asks a broker's HTTP listener for JSON.

use std::time::Duration;

use anyhow::{Context, bail};
use serde::de::DeserializeOwned;

const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 64 << 20;

#[derive(Clone, clap::Args)]
pub struct Listener {
    /// The broker's tailrace.http.listener
    #[arg(long = "http", value_name = "HOST:PORT", default_value = "127.0.0.1:9404")]
    #[arg(env = "TAILRACE_HTTP")]
    pub address: String,
}

impl Listener {
    pub fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> anyhow::Result<T> {
        let address = self.address.trim_start_matches("http://").trim_end_matches('/');
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(ANSWER_WITHIN))
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None);
        let request = config.build().new_agent().get(format!("http://{address}{path}"));
        let mut response =
            request.query_pairs(query.iter().copied()).call().with_context(|| {
                format!(
                    "no answer from {address}; --http takes the broker's tailrace.http.listener"
                )
            })?;
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
        let body = body.with_context(|| format!("cannot read the answer of {address}"))?;
        if !response.status().is_success() {
            let text = String::from_utf8_lossy(&body[..body.len().min(1000)]);
            bail!("{address} answers {}: {}", response.status().as_u16(), text.trim());
        }
        serde_json::from_slice(&body).with_context(|| format!("{address} is not a Tailrace broker"))
    }
}
