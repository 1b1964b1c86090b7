//! A client's token: from a file, or from the provider by RFC 6749's client credentials grant.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jsonwebtoken::dangerous::insecure_decode_claims;
use serde::Deserialize;
use serde_json::Value;
use tailrace_config::TokenConfig;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::endpoint::{ANSWER_WITHIN, Endpoint};

/// While the old token still serves, the provider is asked this seldom.
const RENEW_GAP: Duration = Duration::from_secs(5);

/// The pause after a failure, when there is no token.
const RETRY_GAP: Duration = Duration::from_secs(1);

/// The life of a token that does not tell, and the most of any that is used.
const LIFE_UNKNOWN: Duration = Duration::from_secs(60);
const LIFE_MAX: Duration = Duration::from_secs(86_400);

pub struct TokenSource {
    config: TokenConfig,
    endpoint: Endpoint,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    /// When the request that is under way began. Many connections make one.
    asking_since: Option<Instant>,
    /// When the last request failed, and why.
    failure: Option<(Instant, String)>,
}

struct Token {
    text: String,
    got_at: Instant,
    renew_at: Instant,
    expires_at: Instant,
}

#[derive(Deserialize)]
struct Answer {
    access_token: String,
    #[serde(default)]
    expires_in: Value,
}

#[derive(Deserialize)]
struct Expiry {
    exp: f64,
}

impl TokenSource {
    /// It blocks while it reads the stores.
    pub fn new(config: TokenConfig) -> Result<TokenSource, String> {
        let endpoint = Endpoint::new(&config.endpoint)?;
        Ok(TokenSource { config, endpoint, state: watch::Sender::default() })
    }

    /// A file is read each time. While the provider fails, the old token serves until it expires.
    pub async fn token(self: &Arc<Self>) -> Result<String, String> {
        let token = match self.endpoint.is_file() {
            true => self.read().await.and_then(|it| checked(it.trim())),
            false => self.granted().await,
        };
        token.map_err(|why| format!("cannot get a token from {}: {why}", self.endpoint.config))
    }

    /// Notes that a broker refused the token. Its key may have been withdrawn.
    pub fn refused(&self) {
        self.state.send_modify(|state| {
            if let Some(token) = &mut state.token {
                token.renew_at = token.renew_at.min(token.got_at + RENEW_GAP);
            }
        });
    }

    /// It waits for the provider only if there is no token that serves.
    async fn granted(self: &Arc<Self>) -> Result<String, String> {
        let now = Instant::now();
        // In a task, since a dial may be given less time than the provider is.
        if self.state.send_if_modified(|state| state.begin_request(now)) {
            tokio::spawn(self.clone().ask(now));
        }
        let mut states = self.state.subscribe();
        let is_settled = |it: &State| it.token.is_some() || it.asking_since.is_none();
        let _ = timeout(ANSWER_WITHIN + RETRY_GAP, states.wait_for(is_settled)).await;
        match &*self.state.borrow() {
            State { token: Some(token), .. } => Ok(token.text.clone()),
            State { failure: Some((_, why)), .. } => Err(why.clone()),
            _ => Err("it has not answered".to_owned()),
        }
    }

    async fn ask(self: Arc<Self>, now: Instant) {
        let answer = self.read().await.and_then(|answer| Token::of(&answer, now));
        self.state.send_modify(|state| {
            state.asking_since = None;
            match answer {
                Ok(token) => (state.token, state.failure) = (Some(token), None),
                Err(why) => state.failure = Some((Instant::now(), why)),
            }
        });
    }

    async fn read(&self) -> Result<String, String> {
        let TokenConfig { client_id, client_secret, scope, .. } = &self.config;
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .extend_pairs(scope.iter().map(|it| ("scope", it)))
            .finish();
        let request = |client: &reqwest::Client, url: reqwest::Url| {
            let request = client.post(url).basic_auth(client_id, Some(&client_secret.0));
            request.header("content-type", "application/x-www-form-urlencoded").body(form)
        };
        self.endpoint.read(ANSWER_WITHIN, request).await
    }
}

impl State {
    /// Drops a token that has expired. True if the caller is to ask for one.
    fn begin_request(&mut self, now: Instant) -> bool {
        self.token.take_if(|it| now >= it.expires_at);
        // Its task went with the runtime that ran it.
        self.asking_since.take_if(|since| now >= *since + ANSWER_WITHIN + RETRY_GAP);
        let gap = if self.token.is_some() { RENEW_GAP } else { RETRY_GAP };
        let is_due = self.asking_since.is_none()
            && self.token.as_ref().is_none_or(|it| now >= it.renew_at)
            && self.failure.as_ref().is_none_or(|(at, _)| now >= *at + gap);
        if is_due {
            self.asking_since = Some(now);
        }
        is_due
    }
}

impl Token {
    fn of(answer: &str, asked_at: Instant) -> Result<Token, String> {
        let Answer { access_token, expires_in } =
            serde_json::from_str(answer).map_err(|_| "the answer has no access_token")?;
        let claimed = || {
            let Expiry { exp } = insecure_decode_claims(&access_token).ok()?;
            let expiry = Duration::try_from_secs_f64(exp).ok()?;
            Some(expiry.saturating_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?))
        };
        let life = expires_in.as_u64().map(Duration::from_secs).into_iter().chain(claimed()).min();
        let life = life.unwrap_or(LIFE_UNKNOWN).min(LIFE_MAX);
        Ok(Token {
            text: checked(&access_token)?,
            got_at: asked_at,
            renew_at: asked_at + life / 4 * 3,
            expires_at: asked_at + life,
        })
    }
}

fn checked(token: &str) -> Result<String, String> {
    let is_sound = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
    match !token.is_empty() && token.chars().all(is_sound) {
        true => Ok(token.to_owned()),
        false => Err("it must be one token, with no blanks, quotes or other text".to_owned()),
    }
}
