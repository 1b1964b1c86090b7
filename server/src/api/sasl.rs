//! SaslHandshake and SaslAuthenticate, and the little else that a client may send during them.

use std::future::ready;
use std::time::Instant;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use tailrace_metadata::{Credentials, Image, NodeId};
use tailrace_protocol::wire::{Frame, ThrottleField, WireError};

use super::api_versions;
use super::declaration::{Api, Handler, Profile};
use super::needs::{NONE, Needs, NeedsOf};
use super::response::{Hangup, Outgoing, ReplyTo};
use super::served::Arrival;
use super::threads::{OnShard, infallible};
use crate::security::auth::{Failure, Session};

/// The frames of one authentication.
pub struct SaslExchange {
    node: NodeId,
    /// After SaslHandshake v0, a frame is a mechanism's message and nothing else.
    is_raw: bool,
}

impl SaslExchange {
    pub fn new(node: NodeId) -> SaslExchange {
        SaslExchange { node, is_raw: false }
    }

    /// What to send. After a failure, that is the last of the connection.
    pub async fn answer(
        &mut self,
        session: &mut Session<'_>,
        credentials: &Credentials,
        image: &Image,
        frame: Bytes,
    ) -> Result<(Outgoing, Option<Failure>), Hangup> {
        let mut out = Outgoing::default();
        if self.is_raw {
            session.prepare(&frame).await;
            let step = session.step(Instant::now(), &frame, credentials);
            if let Ok((answer, _)) = &step {
                out.buffer().put_u32(answer.len() as u32);
                out.buffer().put_slice(answer.as_bytes());
            }
            return Ok((out, step.err()));
        }

        let frame = match Arrival::of(frame)? {
            Arrival::Request(frame, _) => frame,
            Arrival::TooNewApiVersions { correlation_id } => {
                return Ok((api_versions::too_new(correlation_id)?, None));
            }
        };
        let to = ReplyTo::from(&frame);
        let failure = match frame.api_key {
            ApiKey::ApiVersions => {
                out.push(
                    to,
                    &api_versions::answer(&decode(&frame)?, to.version, image, self.node),
                )?;
                None
            }
            ApiKey::SaslHandshake => {
                let request: SaslHandshakeRequest = decode(&frame)?;
                let failure = session.handshake(&request.mechanism).err();
                let enabled = session.config.mechanisms.iter().map(|(it, _)| it.name().into());
                let response = SaslHandshakeResponse::default()
                    .with_error_code(failure.as_ref().map_or(0, |it| it.code.code()))
                    .with_mechanisms(enabled.collect());
                out.push(to, &response)?;
                self.is_raw = to.version == 0;
                failure
            }
            ApiKey::SaslAuthenticate => {
                let request: SaslAuthenticateRequest = decode(&frame)?;
                session.prepare(&request.auth_bytes).await;
                let step = session.step(Instant::now(), &request.auth_bytes, credentials);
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

/// A frame before authentication is small, and is charged to no pool.
fn decode<A: Api>(frame: &Frame) -> Result<A, WireError> {
    frame.decode(&mut |_| true).map(|(_, request)| request)
}

fn refusal(code: ResponseError, message: &str) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_code(code.code())
        .with_error_message(Some(message.to_owned().into()))
}

impl Api for SaslHandshakeRequest {
    type Thread = OnShard;
    const PROFILE: Profile = Profile::admin(0..=1).throttle(ThrottleField::Absent);
    const NEEDS: NeedsOf<Self> = |_| Needs::each(NONE);
    const HANDLER: Handler<Self> = |_, _| infallible(ready(needless_handshake()));
}

/// The answer on a listener without SASL.
fn needless_handshake() -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code())
}

impl Api for SaslAuthenticateRequest {
    type Thread = OnShard;
    const PROFILE: Profile = Profile::admin(0..=2).throttle(ThrottleField::Absent);
    const NEEDS: NeedsOf<Self> = |_| Needs::each(NONE);
    const HANDLER: Handler<Self> = |_, _| infallible(ready(needless_authenticate()));
}

/// The answer outside an exchange.
fn needless_authenticate() -> SaslAuthenticateResponse {
    refusal(ResponseError::IllegalSaslState, "No authentication is under way.")
}
