//! The server's two steps of SCRAM, of RFC 5802, without channel binding.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;
use tailrace_metadata::{Credential, Credentials, ScramHash};

use super::credential::{decoy, digest, sign};
use super::denial::Denial;

/// An exchange that waits for the client's proof.
pub struct Challenge {
    hash: ScramHash,
    user: String,
    is_known: bool,
    credential: Credential,
    /// What the client's last message must repeat: its header in base64, and the nonces.
    binding: String,
    client_nonce: String,
    nonce: String,
    /// The messages so far, as they are signed.
    transcript: String,
}

impl Challenge {
    /// Reads the client's first message, and returns the answer too.
    pub fn new(
        hash: ScramHash,
        message: &str,
        server_nonce: &str,
        credentials: &Credentials,
    ) -> Result<(Challenge, String), Denial> {
        let ["n" | "y", acting_as, bare] = message.splitn(3, ',').collect::<Vec<_>>()[..] else {
            return Err(Denial::MALFORMED);
        };
        let mut fields = bare.split(',');
        let mut field = |prefix| fields.next()?.strip_prefix(prefix).filter(|it| !it.is_empty());
        let (Some(user), Some(client_nonce)) = (field("n=").and_then(unescape), field("r=")) else {
            return Err(Denial::MALFORMED);
        };
        if !acting_as.is_empty() {
            let acting_as = acting_as.strip_prefix("a=").and_then(unescape);
            Denial::check_identity(&user, &acting_as.ok_or(Denial::MALFORMED)?)?;
        }
        if fields.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true")) {
            return Err(Denial::of(&user, "delegation tokens are not supported"));
        }
        let made_up = decoy(hash, &user, credentials);
        let known = credentials.of(&user).and_then(|own| own.get(&hash));
        let credential = known.unwrap_or(&made_up).clone();
        let nonce = format!("{client_nonce}{server_nonce}");
        let salt = STANDARD.encode(&credential.salt.0);
        let answer = format!("r={nonce},s={salt},i={}", credential.iterations);
        let challenge = Challenge {
            hash,
            user,
            is_known: known.is_some(),
            credential,
            binding: STANDARD.encode(&message[..message.len() - bare.len()]),
            client_nonce: client_nonce.to_owned(),
            nonce,
            transcript: format!("{bare},{answer}"),
        };
        Ok((challenge, answer))
    }

    /// Reads the client's last message. Returns the user, and the server's own proof.
    pub fn verify(self, message: &str) -> Result<(String, String), Denial> {
        let Challenge { hash, user, credential, .. } = self;
        let malformed = || Denial::of(&user, Denial::MALFORMED.why);
        let (signed, proof) = message.rsplit_once(",p=").ok_or_else(malformed)?;
        let proof = STANDARD.decode(proof).map_err(|_| malformed())?;
        let mut fields = signed.split(',');
        let mut field = |prefix| fields.next().and_then(|it| it.strip_prefix(prefix));
        let (binding, nonce) = field("c=").zip(field("r=")).ok_or_else(malformed)?;
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        let is_ours =
            nonce == self.nonce || nonce.strip_prefix(&self.client_nonce) == Some(&self.nonce);
        if binding != self.binding || !is_ours {
            return Err(Denial::of(&user, "the proof is for another exchange"));
        }
        let transcript = format!("{},{signed}", self.transcript);
        let signature = sign(hash, &credential.stored_key.0, transcript.as_bytes());
        let client_key: Vec<u8> = proof.iter().zip(&signature).map(|(a, b)| a ^ b).collect();
        let is_right = bool::from(digest(hash, &client_key).ct_eq(&credential.stored_key.0));
        if !(is_right && self.is_known && proof.len() == signature.len()) {
            return Err(Denial::bad_login(&user, self.is_known));
        }
        let own_proof = sign(hash, &credential.server_key.0, transcript.as_bytes());
        Ok((user, format!("v={}", STANDARD.encode(own_proof))))
    }
}

fn unescape(name: &str) -> Option<String> {
    let is_sound = name.split('=').skip(1).all(|it| it.starts_with("2C") || it.starts_with("3D"));
    is_sound.then(|| name.replace("=2C", ",").replace("=3D", "="))
}
