//! SaslHandshake and SaslAuthenticate, and the little else that a client may send during them.

use std::time::Instant;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, SaslAuthenticateResponse, SaslHandshakeResponse};
use tailrace_metadata::Credentials;
use tailrace_protocol::wire::{self, Request, WireError};

use super::api_versions;
use super::response::{Hangup, Outgoing, ReplyTo};
use crate::security::auth::{Failure, Session};

/// The frames of one authentication.
#[derive(Default)]
pub struct SaslExchange {
    /// After SaslHandshake v0, a frame is a mechanism's message and nothing else.
    is_raw: bool,
}

impl SaslExchange {
    /// What to send. After a failure, that is the last of the connection.
    pub fn answer(
        &mut self,
        session: &mut Session<'_>,
        credentials: &Credentials,
        frame: Bytes,
    ) -> Result<(Outgoing, Option<Failure>), Hangup> {
        let mut out = Outgoing::default();
        if self.is_raw {
            let step = session.step(Instant::now(), &frame, credentials);
            if let Ok((answer, _)) = &step {
                out.buffer().put_u32(answer.len() as u32);
                out.buffer().put_slice(answer.as_bytes());
            }
            return Ok((out, step.err()));
        }

        let (header, request) = match wire::decode(frame) {
            Ok(decoded) => decoded,
            Err(WireError::UnsupportedVersion {
                api_key: ApiKey::ApiVersions,
                correlation_id,
                ..
            }) => return Ok((api_versions::too_new(correlation_id)?, None)),
            Err(error) => return Err(Hangup(error.to_string())),
        };
        let to = ReplyTo::from(&header);
        let failure = match request {
            Request::ApiVersions(it) => {
                out.push(to, &api_versions::answer(&it, to.version))?;
                None
            }
            Request::SaslHandshake(it) => {
                let failure = session.handshake(&it.mechanism).err();
                let enabled = session.config.mechanisms.iter().map(|(it, _)| it.name().into());
                let response = SaslHandshakeResponse::default()
                    .with_error_code(failure.as_ref().map_or(0, |it| it.code.code()))
                    .with_mechanisms(enabled.collect());
                out.push(to, &response)?;
                self.is_raw = to.version == 0;
                failure
            }
            Request::SaslAuthenticate(it) => {
                let step = session.step(Instant::now(), &it.auth_bytes, credentials);
                let response = match &step {
                    Ok((answer, lifetime)) => SaslAuthenticateResponse::default()
                        .with_error_message(None)
                        .with_auth_bytes(answer.clone().into())
                        .with_session_lifetime_ms(lifetime.map_or(0, |it| it.as_millis() as i64)),
                    Err(failure) => refusal(failure.code, &failure.told),
                };
                out.push(to, &response)?;
                step.err()
            }
            _ => return Err(Hangup("it sent a request that is no part of a SASL exchange".into())),
        };
        Ok((out, failure))
    }
}

fn refusal(code: ResponseError, message: &str) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_code(code.code())
        .with_error_message(Some(message.to_owned().into()))
}

/// The answer on a listener without SASL.
pub(super) fn needless_handshake() -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code())
}

/// The answer outside an exchange.
pub(super) fn needless_authenticate() -> SaslAuthenticateResponse {
    refusal(ResponseError::IllegalSaslState, "No authentication is under way.")
}
