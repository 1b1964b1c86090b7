//! What a dialer logs in with: a password that stays, or tokens that are renewed.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use tailrace_config::{Credential, Login, Mechanism};

use super::error::ClientError;
use crate::oauth::TokenSource;

pub(super) enum Credentials {
    Fixed(Login),
    Tokens(Arc<TokenSource>),
}

impl Credentials {
    /// It blocks while it reads the stores.
    pub fn load(credential: Credential) -> Result<Credentials, String> {
        Ok(match credential {
            Credential::Password(login) => Credentials::Fixed(login),
            Credential::Token(config) => Credentials::Tokens(Arc::new(TokenSource::new(*config)?)),
        })
    }

    /// What to log in with now.
    pub async fn login(&self) -> Result<Login, ClientError> {
        match self {
            Credentials::Fixed(login) => Ok(login.clone()),
            Credentials::Tokens(source) => {
                // Boxed, or every request's future would have room for one to the provider.
                let token: Pin<Box<dyn Future<Output = _> + Send + '_>> = Box::pin(source.token());
                let token = token.await.map_err(ClientError::Authentication)?;
                Ok(Login::new(Mechanism::OAuthBearer, "", &token))
            }
        }
    }

    /// Notes that a broker refused the last login.
    pub fn refused(&self) {
        if let Credentials::Tokens(source) = self {
            source.refused();
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Credentials::Fixed(login) => login.fmt(f),
            Credentials::Tokens(_) => f.write_str("Tokens"),
        }
    }
}
