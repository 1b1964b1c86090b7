//! PLAIN, of RFC 4616.

use std::collections::BTreeMap;

use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;
use tailrace_config::Hidden;

use super::denial::Denial;

/// The user that `message` proves the client to be.
pub fn verify(message: &str, users: &BTreeMap<String, Hidden>) -> Result<String, Denial> {
    let [acting_as, user, password] = message.splitn(4, '\0').collect::<Vec<_>>()[..] else {
        return Err(Denial::MALFORMED);
    };
    Denial::check_identity(user, acting_as)?;
    let known = users.get(user);
    // Digests have one length, so the comparison does not give away the password's.
    let [given, expected] =
        [password, known.map_or("", |it| &it.0)].map(|it| digest(&SHA256, it.as_bytes()));
    if bool::from(given.as_ref().ct_eq(expected.as_ref())) && known.is_some() {
        return Ok(user.to_owned());
    }
    Err(Denial::bad_login(user, known.is_some()))
}
