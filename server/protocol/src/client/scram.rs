//! The client's messages of SCRAM, of RFC 5802, without channel binding.

use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::{digest, hmac, pbkdf2};
use tailrace_config::{Login, Mechanism, SCRAM_ITERATIONS};

/// No binding and no other identity. In base64 it is `biws`.
const HEADER: &str = "n,,";

fn algorithms(mechanism: Mechanism) -> (pbkdf2::Algorithm, hmac::Algorithm) {
    match mechanism {
        Mechanism::ScramSha512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        _ => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
    }
}

/// SCRAM's `SaltedPassword`, which is what sets a user's password. It is slow by design.
pub fn salted_password(
    mechanism: Mechanism,
    password: &str,
    salt: &[u8],
    iterations: NonZeroU32,
) -> Vec<u8> {
    let (stretch, kind) = algorithms(mechanism);
    let mut salted = vec![0; kind.digest_algorithm().output_len()];
    pbkdf2::derive(stretch, iterations, salt, password.as_bytes(), &mut salted);
    salted
}

/// An exchange that waits for the broker's challenge.
pub(super) struct Opening {
    login: Login,
    nonce: String,
}

/// What the broker must sign, to show that it holds the user's credential.
pub(super) struct Expected {
    server_key: hmac::Key,
    transcript: String,
}

impl Opening {
    pub fn new(login: Login, nonce: String) -> Opening {
        Opening { login, nonce }
    }

    pub fn message(&self) -> String {
        format!("{HEADER}{}", self.bare())
    }

    fn bare(&self) -> String {
        format!("n={},r={}", self.login.user.replace('=', "=3D").replace(',', "=2C"), self.nonce)
    }

    /// The client's last message. It hashes the password, which is slow by design.
    pub fn answer(self, challenge: &[u8]) -> Result<(String, Expected), &'static str> {
        const MALFORMED: &str = "the broker's challenge is malformed";
        let challenge = str::from_utf8(challenge).map_err(|_| MALFORMED)?;
        let mut fields = challenge.split(',');
        let mut field =
            |prefix| fields.next().and_then(|it| it.strip_prefix(prefix)).ok_or(MALFORMED);
        let (nonce, salt, iterations) = (field("r=")?, field("s=")?, field("i=")?);
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err("the broker's challenge is for another exchange");
        }
        let salt = STANDARD.decode(salt).map_err(|_| MALFORMED)?;
        // Fewer would make the proof cheap to crack, and more would hold a thread for long.
        let iterations = iterations.parse().ok().filter(|it| SCRAM_ITERATIONS.contains(it));
        let iterations = iterations
            .and_then(NonZeroU32::new)
            .ok_or("the broker asks for iterations outside 4096 to 16384")?;

        let (_, kind) = algorithms(self.login.mechanism);
        let salted =
            salted_password(self.login.mechanism, &self.login.password.0, &salt, iterations);
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(kind, key), text.as_bytes());

        let signed = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{signed}", self.bare());
        let client_key = sign(&salted, "Client Key");
        let stored_key = digest::digest(kind.digest_algorithm(), client_key.as_ref());
        let signature = sign(stored_key.as_ref(), &transcript);
        let proof: Vec<u8> =
            client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let server_key = hmac::Key::new(kind, sign(&salted, "Server Key").as_ref());
        Ok((format!("{signed},p={}", STANDARD.encode(proof)), Expected { server_key, transcript }))
    }
}

impl Expected {
    /// Reads the broker's last message.
    pub fn check(&self, message: &[u8]) -> Result<(), &'static str> {
        let first = message.split(|&byte| byte == b',').next().unwrap_or_default();
        let signature = first.strip_prefix(b"v=").and_then(|it| STANDARD.decode(it).ok());
        hmac::verify(&self.server_key, self.transcript.as_bytes(), &signature.unwrap_or_default())
            .map_err(|_| "the broker did not prove that it knows the user")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // The exchange of RFC 7677, section 3.
    const NONCE: &str = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";

    fn opening(user: &str) -> Opening {
        Opening::new(
            Login::new(Mechanism::ScramSha256, user, "pencil"),
            "rOprNGfwEbeRWgbNEkqO".into(),
        )
    }

    #[test]
    fn messages_are_those_of_rfc_7677() {
        assert_eq!(opening("a,=b").message(), "n,,n=a=2C=3Db,r=rOprNGfwEbeRWgbNEkqO");
        let challenge = format!("{NONCE},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");
        let (last, expected) = opening("user").answer(challenge.as_bytes()).unwrap();
        assert_eq!(last, format!("c=biws,{NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert_eq!(expected.check(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="), Ok(()));
        for bad in ["", "v=", "e=other-error", "v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="] {
            assert!(expected.check(bad.as_bytes()).is_err(), "{bad}");
        }
    }

    #[test]
    fn weak_costly_or_foreign_challenge_gets_no_proof() {
        for bad in ["", "r=other,s=AA==,i=4096", "r=rOprNGfwEbeRWgbNEkqO,s=AA==,i=4096"] {
            assert!(opening("user").answer(bad.as_bytes()).is_err(), "{bad}");
        }
        for rest in ["s=AA==,i=1", "s=AA==,i=4000000000", "s=!,i=4096"] {
            assert!(
                opening("user").answer(format!("{NONCE},{rest}").as_bytes()).is_err(),
                "{rest}"
            );
        }
    }
}
