//! Checks one listener's tokens against the keys that it has, and keeps those keys fresh.
//!
//! Only [`Validator::follow_keys`] asks the provider. A check does no I/O, so a provider that is down
//! holds up nobody whose key is known.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Header, Validation};
use serde_json::{Map, Value};
use tailrace_config::{Listener, MAX_USER_NAME_BYTES, ValidatorConfig};
use tailrace_runtime::Backoff;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::endpoint::{ANSWER_WITHIN, Endpoint};
use super::key_set::KeySet;
use super::signatures;

/// Clients cannot have the keys fetched more often than this. A file is read this often.
const FETCH_GAP: Duration = Duration::from_secs(1);

/// How long a token with an unknown key waits for the provider.
const KEY_WAIT: Duration = Duration::from_secs(5);

/// Java's client counts a session in nanoseconds, and fails on one of centuries.
const LIFETIME_MAX: Duration = Duration::from_secs(365 * 86_400);

pub struct Validator {
    listener: String,
    config: ValidatorConfig,
    endpoint: Endpoint,
    current: watch::Sender<Fetched>,
    fetches_begun: AtomicU64,
    key_is_wanted: Notify,
}

struct Fetched {
    /// From the last fetch that succeeded.
    keys: Arc<KeySet>,
    fetches_ended: u64,
}

/// What a sound token gives.
pub struct Grant {
    pub user: String,
    /// Above zero.
    pub lifetime: Duration,
}

impl Validator {
    /// `None` for a listener without OAUTHBEARER. It blocks while it reads files, and asks no host.
    pub fn of(listener: &Listener) -> Result<Option<Arc<Validator>>, String> {
        let config = listener.sasl.as_ref().and_then(|it| it.tokens.as_ref());
        let loaded = config.map(|it| Validator::load(&listener.name, it).map(Arc::new));
        loaded.transpose().map_err(|why| format!("listener {} {why}", listener.name))
    }

    fn load(listener: &str, config: &ValidatorConfig) -> Result<Validator, String> {
        signatures::install();
        let endpoint = Endpoint::new(&config.jwks)?;
        let from_file = || {
            let keys = KeySet::parse(&Endpoint::read_file(&config.jwks.url)?)?;
            keys.check_usable().map(|()| keys)
        };
        let keys = if endpoint.is_file() { from_file() } else { Ok(KeySet::default()) };
        let keys = Arc::new(keys.map_err(|why| format!("cannot use {}: {why}", config.jwks))?);
        Ok(Validator {
            listener: listener.to_owned(),
            config: config.clone(),
            endpoint,
            current: watch::Sender::new(Fetched { keys, fetches_ended: 0 }),
            fetches_begun: AtomicU64::new(0),
            key_is_wanted: Notify::new(),
        })
    }

    /// Fetches the keys now, when they are due, and when a token needs another. It does not return.
    pub async fn follow_keys(self: Arc<Self>) {
        let ValidatorConfig { jwks, refresh, first_backoff, longest_backoff, .. } = &self.config;
        let least = Duration::from_millis(10);
        let mut backoff = Backoff::new(least.max(*first_backoff), least.max(*longest_backoff));
        let refresh = if self.endpoint.is_file() { FETCH_GAP } else { FETCH_GAP.max(*refresh) };
        let (name, mut complaint) = (&self.listener, None);
        loop {
            self.fetches_begun.fetch_add(1, Ordering::SeqCst);
            let text = self.endpoint.read(ANSWER_WITHIN, |client, url| client.get(url)).await;
            let fetched = text.and_then(|it| KeySet::parse(&it)).map(Arc::new);
            self.current.send_modify(|current| {
                current.fetches_ended += 1;
                if let Ok(keys) = &fetched {
                    current.keys = keys.clone();
                }
            });
            let fault = fetched.and_then(|keys| keys.check_usable()).err();
            match &fault {
                _ if fault == complaint => {}
                Some(why) => tracing::warn!("listener {name} gets no keys from {jwks}: {why}"),
                None => tracing::info!("listener {name} gets its keys from {jwks} again"),
            }
            let pause = if fault.is_some() {
                backoff.fail()
            } else {
                backoff.reset();
                refresh
            };
            complaint = fault;
            let wanted = async {
                sleep(FETCH_GAP).await;
                self.key_is_wanted.notified().await;
            };
            let _ = timeout(pause, wanted).await;
        }
    }

    /// If no key fits `token`, waits until the keys have been fetched again. So a key that the
    /// provider has just begun to use works at the first try.
    pub async fn await_key(&self, token: &str) {
        let Ok(header) = header_of(token) else { return };
        let has_key = |it: &Fetched| it.keys.fitting(&header).next().is_some();
        let mut current = self.current.subscribe();
        if has_key(&current.borrow()) {
            return;
        }
        let begun = self.fetches_begun.load(Ordering::SeqCst);
        self.key_is_wanted.notify_one();
        let _ =
            timeout(KEY_WAIT, current.wait_for(|it| has_key(it) || it.fetches_ended > begun)).await;
    }

    /// The error is for the log, and holds nothing of the token.
    pub fn verify(&self, token: &str) -> Result<Grant, &'static str> {
        let header = header_of(token)?;
        let keys = self.current.borrow().keys.clone();
        let validation = self.validation(&header);
        let mut refusal = match keys.check_usable() {
            Ok(()) => "the token's key is not among the provider's",
            Err(_) => "the broker has no keys from the provider",
        };
        for key in keys.fitting(&header) {
            match jsonwebtoken::decode(token, key, &validation).map_err(|it| it.into_kind()) {
                Ok(decoded) => return self.grant(&decoded.claims),
                Err(kind @ ErrorKind::InvalidSignature) => refusal = explain(&kind),
                Err(kind) => return Err(explain(&kind)),
            }
        }
        Err(refusal)
    }

    fn validation(&self, header: &Header) -> Validation {
        let ValidatorConfig { issuer, audiences, clock_skew, .. } = &self.config;
        let mut validation = Validation::new(header.alg);
        validation.leeway = clock_skew.as_secs();
        validation.validate_nbf = true;
        validation.validate_aud = !audiences.is_empty();
        if let Some(issuer) = issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".into());
        }
        if !audiences.is_empty() {
            validation.set_audience(audiences);
            validation.required_spec_claims.insert("aud".into());
        }
        validation
    }

    fn grant(&self, claims: &Map<String, Value>) -> Result<Grant, &'static str> {
        let user = claims.get(&self.config.subject_claim).and_then(Value::as_str);
        // Trimmed, it would be another user.
        let user = user.filter(|it| *it == it.trim());
        let user = user.filter(|it| (1..=MAX_USER_NAME_BYTES).contains(&it.len())).ok_or(
            "the token has no user of 1 to 255 bytes in the claim of sasl.oauthbearer.sub.claim.name",
        )?;
        let time = |claim: &str| claims.get(claim).and_then(Value::as_f64);
        let (expiry, _) = time("exp").zip(time("iat")).ok_or("the token lacks exp or iat")?;
        let left = expiry - SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        // One that passed only through the clock skew has what remains of that.
        let left = if left >= 0.001 { left } else { left + self.config.clock_skew.as_secs_f64() };
        if left < 0.001 {
            return Err(explain(&ErrorKind::ExpiredSignature));
        }
        let lifetime = Duration::from_secs_f64(left.min(LIFETIME_MAX.as_secs_f64()));
        Ok(Grant { user: user.to_owned(), lifetime })
    }
}

fn header_of(token: &str) -> Result<Header, &'static str> {
    let header = jsonwebtoken::decode_header(token).ok();
    header
        .filter(|it| it.alg.family() != AlgorithmFamily::Hmac)
        .ok_or("the token is not a JWT that is signed by RSA, ECDSA or EdDSA")
}

fn explain(kind: &ErrorKind) -> &'static str {
    const ISSUER: &str = "the token is not from sasl.oauthbearer.expected.issuer";
    const AUDIENCE: &str = "the token is not for sasl.oauthbearer.expected.audience";
    match kind {
        ErrorKind::InvalidSignature => "the token's signature is wrong",
        ErrorKind::ExpiredSignature => "the token has expired",
        ErrorKind::ImmatureSignature => "the token is not valid yet",
        ErrorKind::InvalidIssuer => ISSUER,
        ErrorKind::InvalidAudience => AUDIENCE,
        ErrorKind::MissingRequiredClaim(claim) => match claim.as_str() {
            "iss" => ISSUER,
            "aud" => AUDIENCE,
            _ => "the token lacks exp or iat",
        },
        _ => "the token is malformed",
    }
}
