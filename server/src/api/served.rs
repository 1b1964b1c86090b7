//! Finds the declaration of a request's API by its key.

use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::Request;
use tailrace_protocol::wire::{Frame, WireError};

use super::declaration::{Api, Profile, Route, Thread};

pub struct Served {
    pub profile: Profile,
    pub route: Route,
}

macro_rules! served {
    ($($name:ident $({ $($fields:tt)* })?,)*) => {
        /// In the order in which ApiVersions gives them.
        pub const KEYS: &[i16] = &[$(messages::$name::KEY),*];

        impl Served {
            pub fn find(key: i16) -> Option<Served> {
                match key {
                    $(messages::$name::KEY => Some(Served::of::<messages::$name>()),)*
                    _ => None,
                }
            }
        }

        #[cfg(test)]
        const CHECKS: &[fn()] = &[$(tests::check::<messages::$name>),*];
    };
}

tailrace_protocol::with_requests!(served);

impl Served {
    fn of<A: Api>() -> Served {
        Served { profile: A::PROFILE, route: A::Thread::route() }
    }
}

/// What a frame turns out to be, by its header alone.
pub enum Arrival {
    Request(Frame, Route),
    /// The one request that is answered in a version which the broker does not have.
    TooNewApiVersions {
        correlation_id: i32,
    },
}

impl Arrival {
    pub fn of(bytes: bytes::Bytes) -> Result<Arrival, WireError> {
        let frame = Frame::new(bytes)?;
        let Frame { api_key, version, correlation_id, .. } = frame;
        match Served::find(api_key as i16) {
            None => Err(WireError::UnsupportedApi { api_key: api_key as i16 }),
            Some(api) if api.profile.versions.contains(&version) => {
                Ok(Arrival::Request(frame, api.route))
            }
            Some(_) if api_key == ApiKey::ApiVersions => {
                Ok(Arrival::TooNewApiVersions { correlation_id })
            }
            Some(_) => Err(WireError::UnsupportedVersion { api_key, version }),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use kafka_protocol::protocol::{Decodable, Encodable};

    use super::*;

    pub fn check<A: Api<Response: Default + Debug>>() {
        const TIME_MS: i32 = 0x0102_0304;
        for version in A::PROFILE.versions {
            let context = format!("{} v{version}", std::any::type_name::<A>());
            assert!((A::VERSIONS.min..=A::VERSIONS.max).contains(&version), "{context}");
            let mut body = Vec::new();
            A::Response::default().encode(&mut body, version).unwrap();
            // The field is wherever the decoder finds a time that is put there.
            let mut candidates = (4..=body.len())
                .map(|end| [&body[..end - 4], &TIME_MS.to_be_bytes(), &body[end..]].concat());
            let expected = candidates.find(|candidate| {
                let response = A::Response::decode(&mut &candidate[..], version);
                let field = format!("throttle_time_ms: {TIME_MS}");
                response.is_ok_and(|response| format!("{response:?}").contains(&field))
            });
            let expected = expected.unwrap_or_else(|| body.clone());
            let is_flexible = A::header_version(version) >= 2;
            A::PROFILE.throttle.set(&mut body, version, is_flexible, TIME_MS);
            assert_eq!(body, expected, "{context}");
        }
    }

    #[test]
    fn every_declared_version_exists_and_has_its_throttle_time_where_the_encoder_puts_it() {
        CHECKS.iter().for_each(|check| check());
    }

    fn arrival(api_key: ApiKey, version: i16) -> Result<Arrival, WireError> {
        let header = [&(api_key as i16).to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 7]];
        Arrival::of(header.concat().into())
    }

    #[test]
    fn unsupported_version_is_refused_unless_it_asks_for_the_versions() {
        for (api_key, version) in [(ApiKey::Produce, 2), (ApiKey::Fetch, -1)] {
            let error = WireError::UnsupportedVersion { api_key, version };
            assert_eq!(arrival(api_key, version).err(), Some(error));
        }
        let too_new = arrival(ApiKey::ApiVersions, 6);
        assert!(matches!(too_new, Ok(Arrival::TooNewApiVersions { correlation_id: 7 })));
    }
}
