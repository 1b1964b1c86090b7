//! SCRAM's keys, from a password or made up.

use std::num::NonZeroU32;

use ring::{digest, hmac, pbkdf2};

use crate::cluster::{Credential, Credentials, Hidden, ScramHash};
use crate::config::{Mechanism, SCRAM_ITERATIONS};

pub fn hash_of(mechanism: Mechanism) -> Option<ScramHash> {
    match mechanism {
        Mechanism::Plain => None,
        Mechanism::ScramSha256 => Some(ScramHash::Sha256),
        Mechanism::ScramSha512 => Some(ScramHash::Sha512),
    }
}

fn algorithm(hash: ScramHash) -> hmac::Algorithm {
    match hash {
        ScramHash::Sha256 => hmac::HMAC_SHA256,
        ScramHash::Sha512 => hmac::HMAC_SHA512,
    }
}

pub fn sign(hash: ScramHash, key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithm(hash), key), message).as_ref().to_vec()
}

pub fn digest(hash: ScramHash, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithm(hash).digest_algorithm(), bytes).as_ref().to_vec()
}

/// `None` if `salted` is not of this hash's length.
pub fn from_salted_password(
    hash: ScramHash,
    salted: &[u8],
    salt: &[u8],
    iterations: u32,
) -> Option<Credential> {
    (salted.len() == algorithm(hash).digest_algorithm().output_len()).then(|| Credential {
        salt: Hidden(salt.to_vec()),
        iterations,
        stored_key: Hidden(digest(hash, &sign(hash, salted, b"Client Key"))),
        server_key: Hidden(sign(hash, salted, b"Server Key")),
    })
}

/// Slow by design, so not for a shard. As in Kafka, the password is not normalised.
pub fn from_password(
    hash: ScramHash,
    password: &str,
    salt: &[u8],
    iterations: u32,
) -> Option<Credential> {
    let (kind, mut salted) = match hash {
        ScramHash::Sha256 => (pbkdf2::PBKDF2_HMAC_SHA256, vec![0; 32]),
        ScramHash::Sha512 => (pbkdf2::PBKDF2_HMAC_SHA512, vec![0; 64]),
    };
    pbkdf2::derive(kind, NonZeroU32::new(iterations)?, salt, password.as_bytes(), &mut salted);
    from_salted_password(hash, &salted, salt, iterations)
}

/// Unpredictable `bytes` as a salt that looks like those of Kafka's tools.
pub fn salt_from(bytes: &[u8]) -> Vec<u8> {
    let digit = |&byte: &u8| b"0123456789abcdefghijklmnopqrstuvwxyz"[usize::from(byte % 36)];
    bytes.iter().take(25).map(digit).collect()
}

/// What an unknown user is challenged with: the same each time, and like a real user's.
pub fn decoy(hash: ScramHash, user: &str, credentials: &Credentials) -> Credential {
    let made_up = sign(hash, credentials.decoy_key(), user.as_bytes());
    let model = credentials.iter().find_map(|(_, own)| own.get(&hash));
    Credential {
        salt: Hidden(salt_from(&made_up)),
        iterations: model.map_or(*SCRAM_ITERATIONS.start(), |it| it.iterations),
        stored_key: Hidden(vec![0; made_up.len()]),
        server_key: Hidden(vec![0; made_up.len()]),
    }
}
