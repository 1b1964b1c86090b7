//! One SASL exchange, as the client.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use kafka_protocol::protocol::Request;
use ring::rand::{SystemRandom, generate};
use tailrace_config::{Login, Mechanism};
use tokio::time::{Duration, Instant};

use super::credentials::Credentials;
use super::error::ClientError;
use super::scram::Opening;

/// Of both requests. It is the first with session lifetimes, and Kafka has it from 2.2.
const VERSION: i16 = 1;

/// What carries an exchange.
pub(super) trait Carrier {
    async fn exchange<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, ClientError>;
}

/// Returns when to do it again, if the broker gives the session a lifetime.
pub(super) async fn log_in(
    carrier: &mut impl Carrier,
    credentials: &Credentials,
) -> Result<Option<Instant>, ClientError> {
    let outcome = exchange(carrier, &credentials.login().await?).await;
    if let Err(ClientError::Authentication(_)) = outcome {
        credentials.refused();
    }
    outcome
}

async fn exchange(
    carrier: &mut impl Carrier,
    login: &Login,
) -> Result<Option<Instant>, ClientError> {
    let (started, name) = (Instant::now(), login.mechanism.name());
    let request = SaslHandshakeRequest::default().with_mechanism(name.into());
    let offer = carrier.exchange(&request, VERSION).await?;
    match ResponseError::try_from_code(offer.error_code) {
        None => {}
        Some(ResponseError::UnsupportedSaslMechanism) => {
            let offered = &offer.mechanisms[..offer.mechanisms.len().min(8)];
            return Err(failed(format!("the broker offers {offered:?}, and not {name}")));
        }
        Some(ResponseError::IllegalSaslState) => return Err(failed("the listener expects none")),
        Some(other) => return Err(failed(other)),
    }
    let last = match login.mechanism {
        Mechanism::Plain => {
            step(carrier, format!("\0{}\0{}", login.user, login.password.0)).await?
        }
        Mechanism::ScramSha256 | Mechanism::ScramSha512 => scram(carrier, login).await?,
        Mechanism::OAuthBearer => bearer(carrier, &login.password.0).await?,
    };
    let lifetime_ms = u64::try_from(last.session_lifetime_ms).ok().filter(|&ms| ms > 0);
    // The last fifth is for a request that is on its way.
    Ok(lifetime_ms.and_then(|ms| started.checked_add(Duration::from_millis(ms) / 5 * 4)))
}

async fn bearer(
    carrier: &mut impl Carrier,
    token: &str,
) -> Result<SaslAuthenticateResponse, ClientError> {
    let response = step(carrier, format!("n,,\x01auth=Bearer {token}\x01\x01")).await?;
    // Kafka refuses a token with a challenge, and not with an error.
    if !response.auth_bytes.is_empty() {
        let said = String::from_utf8_lossy(&response.auth_bytes);
        return Err(failed(format!("the broker says {said:?}")));
    }
    Ok(response)
}

async fn scram(
    carrier: &mut impl Carrier,
    login: &Login,
) -> Result<SaslAuthenticateResponse, ClientError> {
    let random = generate::<[u8; 24]>(&SystemRandom::new())
        .map_err(|_| failed("the system gives no random numbers"))?;
    let opening = Opening::new(login.clone(), STANDARD.encode(random.expose()));
    let challenge = step(carrier, opening.message()).await?.auth_bytes;
    let answer = tokio::task::spawn_blocking(move || opening.answer(&challenge)).await;
    let (proof, expected) = answer.map_err(failed)?.map_err(failed)?;
    let last = step(carrier, proof).await?;
    expected.check(&last.auth_bytes).map_err(failed)?;
    Ok(last)
}

async fn step(
    carrier: &mut impl Carrier,
    message: String,
) -> Result<SaslAuthenticateResponse, ClientError> {
    let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
    let response = carrier.exchange(&request, VERSION).await?;
    match (ResponseError::try_from_code(response.error_code), &response.error_message) {
        (None, _) => Ok(response),
        (Some(_), Some(said)) => Err(failed(format!("the broker says {:?}", said.as_str()))),
        (Some(error), None) => Err(failed(error)),
    }
}

fn failed(why: impl ToString) -> ClientError {
    ClientError::Authentication(why.to_string())
}
