//! Mechanisms, and the users that settings name.

use std::ops::RangeInclusive;

use super::setting::Hidden;

/// Kafka's bounds. The least is the default.
pub const SCRAM_ITERATIONS: RangeInclusive<u32> = 4096..=16384;

pub const MAX_USER_NAME_BYTES: usize = 255;

/// A SASL mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// RFC 4616.
    Plain,
    /// RFC 7677.
    ScramSha256,
    /// The same with SHA-512.
    ScramSha512,
    /// RFC 7628.
    OAuthBearer,
}

impl Mechanism {
    /// All of them, for messages.
    pub(crate) const NAMES: &str = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER";

    /// As settings and the protocol spell it.
    pub fn name(self) -> &'static str {
        match self {
            Mechanism::Plain => "PLAIN",
            Mechanism::ScramSha256 => "SCRAM-SHA-256",
            Mechanism::ScramSha512 => "SCRAM-SHA-512",
            Mechanism::OAuthBearer => "OAUTHBEARER",
        }
    }

    /// The mechanism of that name.
    pub fn named(name: &str) -> Option<Mechanism> {
        use Mechanism::*;
        [Plain, ScramSha256, ScramSha512, OAuthBearer].into_iter().find(|it| it.name() == name)
    }
}

/// What a client logs in with. For OAUTHBEARER the password is the token, and the user may be empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Hidden,
}

impl Login {
    /// As in Kafka, neither text is normalised.
    pub fn new(mechanism: Mechanism, user: &str, password: &str) -> Login {
        Login { mechanism, user: user.to_owned(), password: Hidden(password.to_owned()) }
    }
}

/// An item of `tailrace.scram.bootstrap.users`. Its mechanism is one of SCRAM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FirstUser {
    pub name: String,
    pub mechanism: Mechanism,
    pub password: Hidden,
    pub iterations: u32,
}

pub(super) fn check_first_users(list: &str) -> Result<(), &'static str> {
    first_users(list).map(drop).ok_or(
        "a list of SCRAM-SHA-256=[name=NAME,password=PASSWORD] or the same with SCRAM-SHA-512, \
         each perhaps with iterations from 4096 to 16384",
    )
}

pub(super) fn first_users(mut list: &str) -> Option<Vec<FirstUser>> {
    let mut users = Vec::new();
    while !list.is_empty() {
        let (mechanism, mut rest) = list.split_once("=[")?;
        let mechanism = Mechanism::named(mechanism).filter(|it| it.name().starts_with("SCRAM"))?;
        let (mut name, mut password, mut iterations) = (None, None, *SCRAM_ITERATIONS.start());
        loop {
            let (key, tail) = rest.split_once('=')?;
            let (value, tail) = match tail.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => tail.split_at(tail.find([',', ']'])?),
            };
            match key.trim() {
                "name" => name = Some(value),
                "password" => password = Some(value),
                "iterations" => iterations = value.parse().ok()?,
                _ => return None,
            }
            if let Some(next) = tail.strip_prefix(']') {
                list = next.trim_start_matches([',', ' ']);
                break;
            }
            rest = tail.strip_prefix(',')?;
        }
        users.push(FirstUser {
            name: name.filter(|it| (1..=MAX_USER_NAME_BYTES).contains(&it.len()))?.into(),
            mechanism,
            password: Hidden(password.filter(|it| !it.is_empty() && !it.contains("${"))?.into()),
            iterations: Some(iterations).filter(|it| SCRAM_ITERATIONS.contains(it))?,
        });
    }
    Some(users)
}
