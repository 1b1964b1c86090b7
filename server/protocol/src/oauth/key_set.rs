//! The keys of a JWKS that may sign tokens.

use jsonwebtoken::jwk::{Jwk, KeyAlgorithm, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header};
use serde::Deserialize;
use serde_json::Value;

const KEYS_MAX: usize = 1000;

/// How many keys one token is tried against. Only a token with no `kid` fits several.
const TRIES_MAX: usize = 4;

#[derive(Default)]
pub struct KeySet {
    keys: Vec<Key>,
    /// Why the first key that was left out is of no use.
    first_fault: Option<&'static str>,
}

struct Key {
    id: Option<String>,
    algorithm: Option<KeyAlgorithm>,
    key: DecodingKey,
}

#[derive(Deserialize)]
struct Document {
    keys: Vec<Value>,
}

impl KeySet {
    /// Leaves out keys of other kinds or for other uses, as RFC 7517 asks.
    pub fn parse(text: &str) -> Result<KeySet, String> {
        // serde's own message may quote the text, which may be some other file's.
        let Document { keys } = serde_json::from_str(text).map_err(|error| {
            format!("it is not JSON of the form {{\"keys\": [...]}}; see line {}", error.line())
        })?;
        if keys.len() > KEYS_MAX {
            return Err(format!("it has more than {KEYS_MAX} keys"));
        }
        let mut set = KeySet::default();
        for key in keys {
            match Key::read(key) {
                Ok(key) => set.keys.push(key),
                Err(why) => set.first_fault = set.first_fault.or(Some(why)),
            }
        }
        Ok(set)
    }

    /// Why no token could pass, if that is so.
    pub fn check_usable(&self) -> Result<(), String> {
        match self.first_fault {
            _ if !self.keys.is_empty() => Ok(()),
            Some(why) => Err(format!("it has no public key for signatures: its first key {why}")),
            None => Err("its list of keys is empty".to_owned()),
        }
    }

    /// The keys that may have signed a token with this header.
    pub fn fitting<'a>(&'a self, header: &'a Header) -> impl Iterator<Item = &'a DecodingKey> {
        let fits = |it: &&Key| {
            (header.kid.is_none() || header.kid == it.id)
                && it.key.family() == header.alg.family()
                && it.algorithm.is_none_or(|own| own == header.alg.into())
        };
        self.keys.iter().filter(fits).map(|it| &it.key).take(TRIES_MAX)
    }
}

impl Key {
    fn read(value: Value) -> Result<Key, &'static str> {
        const MALFORMED: &str =
            "needs a kty of RSA, EC or OKP, and that type's numbers in base64url without padding";
        let jwk: Jwk = serde_json::from_value(value).map_err(|_| MALFORMED)?;
        let key = DecodingKey::from_jwk(&jwk).map_err(|_| MALFORMED)?;
        if key.family() == AlgorithmFamily::Hmac {
            return Err("is a shared secret, with which whoever reads it could sign");
        }
        if jwk.common.public_key_use.is_some_and(|it| it != PublicKeyUse::Signature) {
            return Err("has another use than sig");
        }
        Ok(Key { id: jwk.common.key_id, algorithm: jwk.common.key_algorithm, key })
    }
}
