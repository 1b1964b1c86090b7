//! One connection's way from unauthenticated to a user, and round again when it re-authenticates.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use ring::rand::{SystemRandom, generate};
use tailrace_config::{Mechanism, SaslConfig};
use tailrace_metadata::{Credentials, ScramHash};
use tailrace_protocol::oauth::Validator;

use super::bearer::{self, Bearer};
use super::credential::{hash_of, salt_from};
use super::denial::Denial;
use super::plain;
use super::scram::Challenge;

/// The end of a connection. It displays as the line for the log.
#[derive(Debug, thiserror::Error)]
#[error("{logged}")]
pub struct Failure {
    pub code: ResponseError,
    /// What the client may know.
    pub told: String,
    logged: String,
}

impl Failure {
    fn open(code: ResponseError, why: String) -> Failure {
        Failure { code, logged: format!("authentication failed: {why}"), told: why }
    }

    fn denied(mechanism: Mechanism, Denial { user, why }: Denial) -> Failure {
        let name = mechanism.name();
        let user = user.map_or(String::new(), |user| format!(" for user {user:?}"));
        let told = match mechanism {
            // RFC 7628's words, which clients look for.
            Mechanism::OAuthBearer => r#"{"status":"invalid_token"}"#.to_owned(),
            _ => format!("Authentication failed: invalid credentials for {name}"),
        };
        Failure {
            code: ResponseError::SaslAuthenticationFailed,
            told,
            logged: format!("{name} authentication failed{user}: {why}"),
        }
    }
}

/// The credential that a session was opened with. A new password is the same credential, so that a
/// password can be changed under running clients.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScramUser {
    name: Arc<str>,
    hash: ScramHash,
}

impl ScramUser {
    pub fn exists_in(&self, credentials: &Credentials) -> bool {
        credentials.of(&self.name).is_some_and(|own| own.contains_key(&self.hash))
    }
}

enum State {
    Unauthenticated,
    /// With the lifetime that the session will have.
    Chosen(Mechanism, Option<Duration>),
    Challenged(Mechanism, Option<Duration>, Box<Challenge>),
    /// Until then, if the session ends at all.
    Authenticated(Option<Instant>),
}

pub struct Session<'a> {
    pub config: &'a SaslConfig,
    /// Set if the listener has OAUTHBEARER.
    validator: Option<Arc<Validator>>,
    state: State,
    /// From the first success on. It never changes.
    identity: Option<(Mechanism, Arc<str>)>,
}

impl<'a> Session<'a> {
    pub fn new(config: &'a SaslConfig, validator: Option<Arc<Validator>>) -> Session<'a> {
        Session { config, validator, state: State::Unauthenticated, identity: None }
    }

    /// The user, unless an exchange is due, under way or has failed.
    pub fn principal(&self) -> Option<&Arc<str>> {
        let (_, user) = self.identity.as_ref()?;
        matches!(self.state, State::Authenticated(_)).then_some(user)
    }

    /// Who has logged in, if that was by SCRAM.
    pub fn scram_user(&self) -> Option<ScramUser> {
        let (mechanism, name) = self.identity.as_ref()?;
        Some(ScramUser { name: name.clone(), hash: hash_of(*mechanism)? })
    }

    /// Whether requests may be served. `now` is asked only for a session that can expire.
    pub fn is_live(&self, now: impl FnOnce() -> Instant) -> bool {
        matches!(self.state, State::Authenticated(until) if until.is_none_or(|it| now() < it))
    }

    /// When the session expires, if it has begun and ever does.
    pub fn ends_at(&self) -> Option<Instant> {
        if let State::Authenticated(until) = self.state { until } else { None }
    }

    pub fn handshake(&mut self, name: &str) -> Result<(), Failure> {
        let state = std::mem::replace(&mut self.state, State::Unauthenticated);
        if !matches!(state, State::Unauthenticated | State::Authenticated(_)) {
            let why = "a SaslHandshake came in the middle of an exchange".into();
            return Err(Failure::open(ResponseError::IllegalSaslState, why));
        }
        let enabled = self.config.mechanisms.iter().find(|(it, _)| it.name() == name);
        let Some(&(mechanism, lifetime)) = enabled else {
            let name: String = name.chars().take(40).collect();
            let why = format!("the mechanism {name:?} is not in sasl.enabled.mechanisms");
            return Err(Failure::open(ResponseError::UnsupportedSaslMechanism, why));
        };
        self.state = State::Chosen(mechanism, lifetime);
        Ok(())
    }

    /// Waits, for a few seconds at most, for what [`step`](Self::step) needs to judge `message`.
    pub async fn prepare(&self, message: &[u8]) {
        if let (State::Chosen(Mechanism::OAuthBearer, _), Some(validator)) =
            (&self.state, &self.validator)
            && let Some(bearer) = str::from_utf8(message).ok().and_then(Bearer::parse)
        {
            Box::pin(validator.await_key(bearer.token)).await;
        }
    }

    /// Takes the client's next message. Returns the answer, and after the last the session's lifetime.
    pub fn step(
        &mut self,
        now: Instant,
        message: &[u8],
        credentials: &Credentials,
    ) -> Result<(String, Option<Duration>), Failure> {
        let (mechanism, mut lifetime, challenge) =
            match std::mem::replace(&mut self.state, State::Unauthenticated) {
                State::Chosen(mechanism, lifetime) => (mechanism, lifetime, None),
                State::Challenged(mechanism, lifetime, it) => (mechanism, lifetime, Some(it)),
                State::Unauthenticated | State::Authenticated(_) => {
                    let why = "a SaslAuthenticate came before a SaslHandshake".into();
                    return Err(Failure::open(ResponseError::IllegalSaslState, why));
                }
            };
        let denied = |denial| Failure::denied(mechanism, denial);
        let message = str::from_utf8(message).map_err(|_| denied(Denial::MALFORMED))?;
        let (user, answer) = match (challenge, hash_of(mechanism)) {
            (Some(challenge), _) => challenge.verify(message).map_err(denied)?,
            (None, None) if mechanism == Mechanism::OAuthBearer => {
                let validator = self.validator.as_ref().expect("OAUTHBEARER has a validator");
                let grant = bearer::verify(message, validator).map_err(denied)?;
                lifetime = Some(lifetime.map_or(grant.lifetime, |it| it.min(grant.lifetime)));
                (grant.user, String::new())
            }
            (None, None) => {
                (plain::verify(message, &self.config.plain_users).map_err(denied)?, String::new())
            }
            (None, Some(hash)) => {
                let (challenge, answer) = nonce()
                    .and_then(|nonce| Challenge::new(hash, message, &nonce, credentials))
                    .map_err(denied)?;
                self.state = State::Challenged(mechanism, lifetime, Box::new(challenge));
                return Ok((answer, None));
            }
        };
        let proven = (mechanism, Arc::from(user));
        if *self.identity.get_or_insert_with(|| proven.clone()) != proven {
            let why = "a connection cannot change its user or mechanism";
            return Err(denied(Denial::of(&proven.1, why)));
        }
        self.state = State::Authenticated(lifetime.and_then(|it| now.checked_add(it)));
        Ok((answer, lifetime))
    }
}

fn nonce() -> Result<String, Denial> {
    let random = generate::<[u8; 32]>(&SystemRandom::new())
        .map_err(|_| Denial { user: None, why: "the system gives no random numbers" })?;
    Ok(salt_from(&random.expose()).into_iter().map(char::from).collect())
}
