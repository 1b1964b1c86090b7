//! A broker's error codes as errors, and which errors are worth another try.

use std::{fmt, io};

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use tailrace_protocol::client::ClientError;

#[derive(Debug)]
pub struct Refusal {
    code: ResponseError,
    message: Option<String>,
}

impl std::error::Error for Refusal {}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // As Kafka's documentation spells it, so that it can be looked up.
        let mut name = String::new();
        for letter in format!("{:?}", self.code).chars() {
            name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('_'));
            name.push(letter.to_ascii_uppercase());
        }
        match &self.message {
            Some(message) => write!(f, "{} ({name})", crate::output::plain(message)),
            None => f.write_str(&name),
        }
    }
}

pub fn check(code: i16) -> anyhow::Result<()> {
    check_with(code, &None)
}

pub fn check_with(code: i16, message: &Option<StrBytes>) -> anyhow::Result<()> {
    let Some(code) = ResponseError::try_from_code(code) else { return Ok(()) };
    let message = message.as_ref().filter(|it| !it.is_empty()).map(|it| it.to_string());
    Err(Refusal { code, message }.into())
}

/// For a state that this side has noticed itself, and that the code describes.
pub fn refusal(code: ResponseError, message: String) -> anyhow::Error {
    Refusal { code, message: Some(message) }.into()
}

pub fn code_of(error: &anyhow::Error) -> Option<ResponseError> {
    error.downcast_ref::<Refusal>().map(|it| it.code)
}

pub fn is_transient(error: &anyhow::Error) -> bool {
    use ClientError::{Closed, Connect, Io, TimedOut, Tls};
    match (code_of(error), error.downcast_ref()) {
        // The same bytes would be refused again.
        (Some(ResponseError::CorruptMessage), _) => false,
        (Some(code), _) => code.is_retriable(),
        (_, Some(Connect { .. } | Closed | TimedOut(_))) => true,
        // rustls reports a rejected certificate as invalid data.
        (_, Some(Io(cause) | Tls(cause))) => cause.kind() != io::ErrorKind::InvalidData,
        _ => false,
    }
}
