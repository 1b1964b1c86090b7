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

fn says(fault: &Fault) -> String {
    match fault {
        Fault::Expired | Fault::ExpiredContext { .. } => "has expired".to_owned(),
        Fault::NotValidYet | Fault::NotValidYetContext { .. } => "is not valid yet".to_owned(),
        Fault::UnknownIssuer | Fault::BadSignature => {
            "is not trusted: no authority in the trust store signed it".to_owned()
        }
        // rustls passes these on from webpki without a variant of its own.
        Fault::Other(other) => match other.0.to_string().as_str() {
            "UnsupportedCertVersion" => {
                "is not X.509 v3; sign it again with an extension, such as extendedKeyUsage"
                    .to_owned()
            }
            "CaUsedAsEndEntity" => "is an authority's own; issue one with CA:FALSE".to_owned(),
            other => format!("is not accepted: {other}"),
        },
        other => format!("is not accepted: {other}"),
    }
}
