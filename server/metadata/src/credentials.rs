//! SCRAM credentials as they are stored. The `auth` module makes and checks them.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use imbl::OrdMap;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::error::Refusal;

/// How many users may have credentials.
pub const MAX_SCRAM_USERS: usize = 10_000;

/// The hash function that tells the SCRAM mechanisms apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScramHash {
    Sha256,
    Sha512,
}

/// Bytes that are stored as base64, and never printed.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Hidden(pub Vec<u8>);

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

impl From<Hidden> for String {
    fn from(bytes: Hidden) -> String {
        STANDARD.encode(bytes.0)
    }
}

impl TryFrom<String> for Hidden {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Hidden, &'static str> {
        STANDARD.decode(text).map(Hidden).map_err(|_| "a key is not base64")
    }
}

/// What RFC 5802 has a server keep. It is not enough to log in with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub salt: Hidden,
    pub iterations: u32,
    pub stored_key: Hidden,
    pub server_key: Hidden,
}

/// Sets one credential of a user, or with `None` deletes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CredentialChange {
    pub user: String,
    pub hash: ScramHash,
    pub credential: Option<Credential>,
}

pub type UserCredentials = BTreeMap<ScramHash, Credential>;

/// Every user's credentials. None has an empty set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credentials {
    pub(super) users: OrdMap<String, UserCredentials>,
    /// Comes with the cluster's first credential, and stays.
    pub(super) decoy_key: Option<Hidden>,
}

impl Credentials {
    pub fn of(&self, user: &str) -> Option<&UserCredentials> {
        self.users.get(user)
    }

    pub fn user_count(&self) -> usize {
        self.users.len()
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &UserCredentials)> {
        self.users.iter()
    }

    /// Whether the cluster has never had a credential.
    pub fn is_untouched(&self) -> bool {
        self.decoy_key.is_none()
    }

    /// A secret from which to make up salts for unknown users, so that those outlast a restart.
    pub fn decoy_key(&self) -> &[u8] {
        self.decoy_key.as_ref().map_or(&[], |key| &key.0)
    }

    /// These, with some set or replaced that are not in the metadata.
    pub fn with(&self, changes: &[CredentialChange], decoy_key: &Hidden) -> Credentials {
        let mut all = self.clone();
        for change in changes {
            // Without a limit, only a removal can be refused.
            let _ = all.apply(change.clone(), usize::MAX, decoy_key);
        }
        all
    }

    pub(super) fn apply(
        &mut self,
        CredentialChange { user, hash, credential }: CredentialChange,
        user_limit: usize,
        decoy_key: &Hidden,
    ) -> Result<(), Refusal> {
        let mut own = self.users.get(&user).cloned().unwrap_or_default();
        match credential {
            Some(_) if own.is_empty() && self.users.len() >= user_limit => {
                let message = format!("At most {user_limit} users may have credentials.");
                return Err(Refusal::new(ResponseError::PolicyViolation, message));
            }
            Some(credential) => {
                own.insert(hash, credential);
                self.decoy_key.get_or_insert_with(|| decoy_key.clone());
            }
            None => {
                own.remove(&hash).ok_or_else(|| {
                    Refusal::new(ResponseError::ResourceNotFound, "There is no such credential.")
                })?;
            }
        }
        if own.is_empty() {
            self.users.remove(&user);
        } else {
            self.users.insert(user, own);
        }
        Ok(())
    }
}
