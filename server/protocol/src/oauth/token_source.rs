//! A client's token: from a file, or from the provider by RFC 6749's client credentials grant.

use std::time::{Duration, SystemTime};

use jsonwebtoken::dangerous::insecure_decode_claims;
use serde::Deserialize;
use serde_json::Value;
use tailrace_config::TokenConfig;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::endpoint::{ANSWER_WITHIN, Endpoint};

/// While the old token still serves, the provider gets this long, and is asked this seldom.
const RENEW_WITHIN: Duration = Duration::from_secs(2);
const RENEW_GAP: Duration = Duration::from_secs(5);

/// The pause after a failure, when there is no token.
const RETRY_GAP: Duration = Duration::from_secs(1);

/// The life of a token that does not tell, and the most of any that is used.
const LIFE_UNKNOWN: Duration = Duration::from_secs(60);
const LIFE_MAX: Duration = Duration::from_secs(86_400);

pub struct TokenSource {
    config: TokenConfig,
    endpoint: Endpoint,
    /// Held while the provider is asked, so that many connections make one request.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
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
        Ok(TokenSource { config, endpoint, state: Mutex::default() })
    }

    /// A file is read each time. While the provider fails, the old token serves until it expires.
    pub async fn token(&self) -> Result<String, String> {
        let token = match self.endpoint.is_file() {
            true => self.read(ANSWER_WITHIN).await.and_then(|it| checked(it.trim())),
            false => self.granted().await,
        };
        token.map_err(|why| format!("cannot get a token from {}: {why}", self.endpoint.config))
    }

    /// Notes that a broker refused the token. Its key may have been withdrawn.
    pub fn refused(&self) {
        if let Ok(mut state) = self.state.try_lock()
            && let Some(token) = &mut state.token
        {
            token.renew_at = token.renew_at.min(token.got_at + RENEW_GAP);
        }
    }

    async fn granted(&self) -> Result<String, String> {
        let mut state = self.state.lock().await;
        let now = Instant::now();
        state.token.take_if(|it| now >= it.expires_at);
        let old = state.token.as_ref().map(|it| it.text.clone());
        let (within, gap) =
            if old.is_some() { (RENEW_WITHIN, RENEW_GAP) } else { (ANSWER_WITHIN, RETRY_GAP) };
        match (&state.token, &state.failure) {
            (Some(token), _) if now < token.renew_at => return Ok(token.text.clone()),
            (_, Some((at, why))) if now < *at + gap => return old.ok_or_else(|| why.clone()),
            _ => {}
        }
        // This stays if the caller gives up first.
        state.failure = Some((now, "it has not answered".to_owned()));
        match self.read(within).await.and_then(|answer| Token::of(&answer, now)) {
            Ok(token) => {
                state.failure = None;
                Ok(state.token.insert(token).text.clone())
            }
            Err(why) => {
                state.failure = Some((Instant::now(), why.clone()));
                old.ok_or(why)
            }
        }
    }

    async fn read(&self, within: Duration) -> Result<String, String> {
        let TokenConfig { client_id, client_secret, scope, .. } = &self.config;
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .extend_pairs(scope.iter().map(|it| ("scope", it)))
            .finish();
        let request = |client: &reqwest::Client, url: reqwest::Url| {
            let request = client.post(url).basic_auth(client_id, Some(&client_secret.0));
            request.header("content-type", "application/x-www-form-urlencoded").body(form)
        };
        self.endpoint.read(within, request).await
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
