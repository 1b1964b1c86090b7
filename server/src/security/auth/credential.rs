//! SCRAM's keys, from a password or made up.

use std::num::NonZeroU32;

use ring::{digest, hmac, pbkdf2};
use tailrace_config::{Mechanism, SCRAM_ITERATIONS};
use tailrace_metadata::{Credential, Credentials, Hidden, ScramHash};

pub fn hash_of(mechanism: Mechanism) -> Option<ScramHash> {
    match mechanism {
        Mechanism::Plain | Mechanism::OAuthBearer => None,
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

const DIGITS: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";

/// At least 17 unpredictable `bytes` as a salt like those of Kafka's tools: 130 bits in base 36.
pub fn salt_from(bytes: &[u8]) -> Vec<u8> {
    let mut number: Vec<u8> = bytes.iter().copied().take(17).collect();
    if let Some(highest) = number.first_mut() {
        *highest &= 0b11;
    }
    let mut salt = Vec::new();
    while number.iter().any(|&byte| byte != 0) {
        let mut rest = 0;
        for byte in &mut number {
            let part = rest << 8 | usize::from(*byte);
            (*byte, rest) = ((part / DIGITS.len()) as u8, part % DIGITS.len());
        }
        salt.push(DIGITS[rest]);
    }
    salt.reverse();
    salt
}

/// A salt of the same form as `model`. Tools other than Kafka's take a fixed number of random bytes.
fn salt_like(model: &[u8], hash: ScramHash, seed: &[u8]) -> Vec<u8> {
    if (20..=26).contains(&model.len()) && model.iter().all(|byte| DIGITS.contains(byte)) {
        return salt_from(seed);
    }
    (0..=u8::MAX).flat_map(|block| sign(hash, seed, &[block])).take(model.len()).collect()
}

/// What an unknown user is challenged with: the same each time, and like a real user's.
pub fn decoy(hash: ScramHash, user: &str, credentials: &Credentials) -> Credential {
    let made_up = sign(hash, credentials.decoy_key(), user.as_bytes());
    let model = credentials.iter().find_map(|(_, own)| own.get(&hash));
    let salt =
        model.map_or_else(|| salt_from(&made_up), |it| salt_like(&it.salt.0, hash, &made_up));
    Credential {
        salt: Hidden(salt),
        iterations: model.map_or(*SCRAM_ITERATIONS.start(), |it| it.iterations),
        stored_key: Hidden(vec![0; made_up.len()]),
        server_key: Hidden(vec![0; made_up.len()]),
    }
}
