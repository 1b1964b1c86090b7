//! A client's TLS and SASL settings as one text that names no file, so that another host can use them.
//!
//! Whoever unpacks one reads nothing of its own host on the sender's behalf.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::PrivateKeyDer;
use serde::{Deserialize, Serialize};
use tailrace_config::{
    Credential, Hidden, Login, Mechanism, OAuthEndpoint, Outgoing, OutgoingTls, Place,
    SecurityProtocol, Store, TlsConfig, TokenConfig,
};

use crate::tls::server_config::blame;
use crate::tls::store::{self, Certificates};

const TOKEN_FILE: &str =
    "a token in a file cannot be renewed from another host; give the provider's URL";

/// It is stored, so a new field needs a default.
#[derive(Serialize, Deserialize)]
struct Packed {
    protocol: String,
    tls: Option<Tls>,
    login: Option<Secret>,
}

/// The stores are PEM.
#[derive(Serialize, Deserialize)]
struct Tls {
    own: Option<String>,
    authorities: Option<String>,
    checks_name: bool,
    suites: Vec<u16>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Secret {
    Password { mechanism: String, user: String, password: String },
    Token { url: String, tls: Option<Tls>, id: String, secret: String, scope: Option<String> },
}

/// It blocks while it reads the stores. `None` is plaintext. The result holds secrets.
pub fn pack(outgoing: Option<Outgoing>) -> Result<String, String> {
    let plain = Outgoing { protocol: SecurityProtocol::Plaintext, tls: None, login: None };
    let Outgoing { protocol, tls, login } = outgoing.unwrap_or(plain);
    let login = login.map(|login| match login {
        Credential::Password(Login { mechanism, user, password }) => {
            Ok(Secret::Password { mechanism: mechanism.name().into(), user, password: password.0 })
        }
        Credential::Token(token) if token.endpoint.url.scheme() == "file" => {
            Err(TOKEN_FILE.to_owned())
        }
        Credential::Token(token) => Ok(Secret::Token {
            url: token.endpoint.url.to_string(),
            tls: token.endpoint.tls.map(Tls::pack).transpose()?,
            id: token.client_id,
            secret: token.client_secret.0,
            scope: token.scope,
        }),
    });
    let (tls, login) = (tls.map(Tls::pack).transpose()?, login.transpose()?);
    serde_json::to_string(&Packed { protocol: protocol.name().into(), tls, login })
        .map_err(|error| error.to_string())
}

/// Whether whoever is dialled with these is shown a password or a token.
pub fn has_login(packed: &[u8]) -> bool {
    serde_json::from_slice::<Packed>(packed).is_ok_and(|it| it.login.is_some())
}

/// An error quotes nothing of `packed`.
pub(super) fn unpack(packed: &[u8]) -> Result<Outgoing, String> {
    let unpacked = serde_json::from_slice(packed).ok().and_then(Packed::unpack);
    unpacked.ok_or_else(|| "the settings for TLS and SASL cannot be read".to_owned())
}

impl Packed {
    fn unpack(self) -> Option<Outgoing> {
        let protocol = SecurityProtocol::named(&self.protocol)?;
        let login = match self.login {
            None => None,
            Some(Secret::Password { mechanism, user, password }) => Some(Credential::Password(
                Login::new(Mechanism::named(&mechanism)?, &user, &password),
            )),
            Some(Secret::Token { url, tls, id, secret, scope }) => {
                let key = "sasl.oauthbearer.token.endpoint.url".to_owned();
                let endpoint =
                    OAuthEndpoint { key, url: url.parse().ok()?, tls: tls.map(Tls::unpack) };
                let scheme = if endpoint.tls.is_some() { "https" } else { "http" };
                (endpoint.url.scheme() == scheme).then_some(())?;
                let token =
                    TokenConfig { endpoint, client_id: id, client_secret: Hidden(secret), scope };
                Some(Credential::Token(Box::new(token)))
            }
        };
        let is_whole =
            protocol.has_tls() == self.tls.is_some() && protocol.has_sasl() == login.is_some();
        is_whole.then(|| Outgoing { protocol, tls: self.tls.map(Tls::unpack), login })
    }
}

impl Tls {
    fn pack(
        OutgoingTls { own, authorities, checks_name, suites }: OutgoingTls,
    ) -> Result<Tls, String> {
        let own = own.map(|TlsConfig { identity, key_password, .. }| {
            let read = |bytes: Vec<u8>| store::identity(&identity, &bytes, key_password.as_ref());
            let (key, chain) = store::read(&identity).and_then(read).map_err(blame(&identity))?;
            let label = match key {
                PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
                PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
                _ => "PRIVATE KEY",
            };
            Ok::<_, String>(section(label, key.secret_der()) + &certificates(&chain))
        });
        let authorities = authorities.map(|it| {
            let trusted = store::read(&it).and_then(|bytes| store::trusted(&it, &bytes));
            trusted.map(|all| certificates(&all)).map_err(blame(&it))
        });
        let suites = suites.into_iter().map(u16::from).collect();
        Ok(Tls {
            own: own.transpose()?,
            authorities: authorities.transpose()?,
            checks_name,
            suites,
        })
    }

    fn unpack(self) -> OutgoingTls {
        let suites = Vec::from_iter(self.suites.into_iter().map(Into::into));
        let inline = |key: &str, text| Store {
            key: key.to_owned(),
            place: Place::Inline(Hidden(text)),
            password: None,
            password_key: "",
        };
        OutgoingTls {
            own: self.own.map(|text| TlsConfig {
                identity: inline("the key store", text),
                key_password: None,
                client_auth: None,
                suites: suites.clone(),
            }),
            authorities: self.authorities.map(|text| inline("the trust store", text)),
            checks_name: self.checks_name,
            suites,
        }
    }
}

fn certificates(all: &Certificates) -> String {
    all.iter().map(|it| section("CERTIFICATE", it)).collect()
}

fn section(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", STANDARD.encode(der))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_packed_text_has_a_file_read() {
        let with = |url: &str| {
            let login = format!(r#"{{"token":{{"url":"{url}","id":"a","secret":"b"}}}}"#);
            unpack(format!(r#"{{"protocol":"SASL_PLAINTEXT","login":{login}}}"#).as_bytes())
        };
        assert!(with("http://127.0.0.1:1/token").is_ok());
        assert!(with("file:///token").is_err());
    }
}
