//! What the broker reads from an X.509 certificate.

use rustls::CertificateError;
use rustls::pki_types::UnixTime;
use x509_parser::asn1_rs::{Any, Tag, ToDer};
use x509_parser::prelude::{
    ASN1Time, AttributeTypeAndValue, FromDer, GeneralName, X509Certificate,
};

/// The attributes that RFC 2253 has names for.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Result<Certificate<'a>, String> {
        let parsed = X509Certificate::from_der(der);
        Ok(Certificate(parsed.map_err(|error| format!("a certificate is malformed ({error})"))?.1))
    }

    /// Whether it may sign for others. Version 1 cannot say, so it counts only if it is a root.
    pub fn is_authority(&self) -> bool {
        let (subject, issuer) = self.encoded_names();
        self.0.is_ca() || (self.0.version().0 == 0 && subject == issuer)
    }

    /// The subject and the issuer, in DER.
    pub fn encoded_names(&self) -> (&[u8], &[u8]) {
        (self.0.subject().as_raw(), self.0.issuer().as_raw())
    }

    /// Whether it has name constraints.
    pub fn limits_names(&self) -> bool {
        !matches!(self.0.name_constraints(), Ok(None))
    }

    /// The most specific common name, unless there is a DNS name among the alternative ones.
    pub fn only_host_name(&self) -> Option<String> {
        let alternatives = self.0.subject_alternative_name().ok()?;
        let mut names = alternatives.iter().flat_map(|it| &it.value.general_names);
        if names.any(|it| matches!(it, GeneralName::DNSName(_) | GeneralName::Invalid(..))) {
            return None;
        }
        text(self.0.subject().iter_common_name().last()?.attr_value())
    }

    /// As a SubjectPublicKeyInfo.
    pub fn public_key(&self) -> &[u8] {
        self.0.public_key().raw
    }

    pub fn expiry(&self) -> ASN1Time {
        self.0.validity().not_after
    }

    pub fn check_dates_at(&self, now: UnixTime) -> Result<(), CertificateError> {
        match now.as_secs() as i64 {
            now if now > self.expiry().timestamp() => Err(CertificateError::Expired),
            now if now < self.0.validity().not_before.timestamp() => {
                Err(CertificateError::NotValidYet)
            }
            _ => Ok(()),
        }
    }

    pub fn check_dates(&self) -> Result<(), String> {
        self.check_dates_at(UnixTime::now()).map_err(|fault| {
            let (subject, from) = (self.subject(), self.0.validity().not_before);
            match fault {
                CertificateError::Expired => {
                    format!("the certificate of {subject:?} expired on {}", self.expiry())
                }
                _ => format!("the certificate of {subject:?} is not valid until {from}"),
            }
        })
    }

    /// As Java's `X500Principal.getName()` writes it, which is how Kafka's ACLs name users.
    pub fn subject(&self) -> String {
        let names = self.0.subject().iter();
        let mut names: Vec<String> =
            names.map(|name| name.iter().map(attribute).collect::<Vec<_>>().join("+")).collect();
        names.reverse();
        names.join(",")
    }
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let (oid, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    if let (Some(keyword), Some(text)) = (keyword, text(value)) {
        return format!("{keyword}={}", escape(&text));
    }
    let der = value.to_der_vec().unwrap_or_else(|_| value.data.to_vec());
    let hex: String = der.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{}=#{hex}", keyword.unwrap_or(&oid))
}

/// `None` also for broken text, so that two subjects never get one name.
fn text(value: &Any<'_>) -> Option<String> {
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::GeneralString => {
            String::from_utf8(value.data.to_vec()).ok()
        }
        Tag::T61String => Some(value.data.iter().map(|&byte| char::from(byte)).collect()),
        Tag::BmpString => {
            let (pairs, []) = value.data.as_chunks::<2>() else { return None };
            let units: Vec<u16> = pairs.iter().map(|&pair| u16::from_be_bytes(pair)).collect();
            String::from_utf16(&units).ok()
        }
        _ => None,
    }
}

fn escape(text: &str) -> String {
    const BLANK: [char; 2] = [' ', '\r'];
    let inner =
        text.len() - text.trim_start_matches(BLANK).len()..text.trim_end_matches(BLANK).len();
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        match c {
            '\0' => escaped.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(c) || !inner.contains(&at) => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}
