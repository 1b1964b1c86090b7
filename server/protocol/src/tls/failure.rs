//! Why a handshake failed, in words for the operator.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError as Fault, Error, InvalidMessage};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(
        "the client sent plaintext to a TLS port; set its security.protocol to SSL or SASL_SSL"
    )]
    Plaintext,
    #[error("the client hung up; it may not trust the broker's certificate, or the name in it")]
    HungUp,
    #[error("it took longer than tailrace.handshake.timeout.ms")]
    TimedOut,
    #[error("{0}")]
    Other(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match error.kind() {
            BrokenPipe | ConnectionReset | UnexpectedEof => Failure::HungUp,
            _ => Failure::Other(error.to_string()),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Other(match error {
            Error::InvalidMessage(InvalidMessage::InvalidContentType) => return Failure::Plaintext,
            Error::NoCertificatesPresented => {
                "the client showed no certificate, and ssl.client.auth requires one".to_owned()
            }
            Error::InvalidCertificate(fault) => {
                format!("the client's certificate {}", says(&fault))
            }
            Error::AlertReceived(
                alert @ (Alert::BadCertificate
                | Alert::CertificateExpired
                | Alert::CertificateRevoked
                | Alert::CertificateUnknown
                | Alert::DecryptError
                | Alert::UnknownCA
                | Alert::UnsupportedCertificate),
            ) => format!("the client rejected the broker's certificate ({alert:?})"),
            Error::AlertReceived(alert) => format!("the client gave up ({alert:?})"),
            Error::PeerIncompatible(why) => format!(
                "the client shares no version or cipher with the broker ({why:?}); \
                 see ssl.enabled.protocols and ssl.cipher.suites"
            ),
            other => other.to_string(),
        })
    }
}

/// Why this side, as the client, could not finish a handshake.
pub fn as_client(error: &io::Error) -> String {
    match error.get_ref().and_then(|it| it.downcast_ref()) {
        Some(Error::InvalidCertificate(fault)) => {
            format!("the broker's certificate {}", says(fault))
        }
        _ => error.to_string(),
    }
}

pub(super) fn says(fault: &Fault) -> String {
    use webpki::Error::*;
    let said = match fault {
        Fault::Expired => "has expired",
        Fault::NotValidYet => "is not valid yet",
        Fault::UnknownIssuer | Fault::BadSignature => {
            "is not trusted: no authority in the trust store signed it"
        }
        Fault::NotValidForName => "does not name the host by which it is reached",
        Fault::InvalidPurpose => "has an extendedKeyUsage that rules this use out",
        Fault::Other(other) => match other.0.downcast_ref() {
            Some(CaUsedAsEndEntity) => "is an authority's own, with CA:TRUE",
            Some(EndEntityUsedAsCa | UnsupportedCertVersion) => {
                "was signed by a certificate that lacks CA:TRUE"
            }
            Some(
                UnsupportedSignatureAlgorithmContext(_)
                | UnsupportedSignatureAlgorithmForPublicKeyContext(_),
            ) => "is signed with SHA-1, or another algorithm that is not accepted",
            _ => return format!("is not accepted: {other}"),
        },
        other => return format!("is not accepted: {other}"),
    };
    said.to_owned()
}
