//! OAUTHBEARER's first message, of RFC 7628.

use tailrace_protocol::oauth::{Grant, Validator};

use super::denial::Denial;

pub struct Bearer<'a> {
    acting_as: String,
    pub token: &'a str,
}

impl<'a> Bearer<'a> {
    /// Extensions are passed over, as by Kafka's own validator.
    pub fn parse(message: &'a str) -> Option<Bearer<'a>> {
        let (header, pairs) = message.strip_suffix("\x01\x01")?.split_once('\x01')?;
        let acting_as = match header.strip_prefix("n,")?.strip_suffix(',')? {
            "" => String::new(),
            name => name.strip_prefix("a=")?.replace("=2C", ",").replace("=3D", "="),
        };
        let auth = pairs.split('\x01').find_map(|pair| pair.strip_prefix("auth="))?;
        let (scheme, token) = auth.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| Bearer { acting_as, token: token.trim() })
    }
}

/// The user that `message` proves the client to be, and for how long.
pub fn verify(message: &str, validator: &Validator) -> Result<Grant, Denial> {
    let Bearer { acting_as, token } = Bearer::parse(message).ok_or(Denial::MALFORMED)?;
    let grant = validator.verify(token).map_err(|why| Denial { user: None, why })?;
    Denial::check_identity(&grant.user, &acting_as)?;
    Ok(grant)
}
