//! What the broker reads from an X.509 certificate.

use x509_parser::asn1_rs::{Any, Tag, ToDer};
use x509_parser::prelude::{ASN1Time, AttributeTypeAndValue, FromDer, X509Certificate};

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
    /// Whatever is trusted may sign for any principal, so a client's own certificate must not be.
    pub fn check_authority(der: &[u8]) -> Result<(), String> {
        let (_, it) = X509Certificate::from_der(der).map_err(|_| "a certificate is unusable")?;
        // Version 1 has no way to say.
        if it.is_ca() || it.version().0 == 0 {
            return Ok(());
        }
        Err(format!(
            "{:?} is not an authority; trust the one that signed it",
            it.subject().to_string()
        ))
    }

    pub fn parse(der: &'a [u8]) -> Result<Certificate<'a>, String> {
        let parsed = X509Certificate::from_der(der);
        Ok(Certificate(parsed.map_err(|error| format!("a certificate is malformed ({error})"))?.1))
    }

    /// As a SubjectPublicKeyInfo.
    pub fn public_key(&self) -> &[u8] {
        self.0.public_key().raw
    }

    pub fn expiry(&self) -> ASN1Time {
        self.0.validity().not_after
    }

    pub fn check_dates(&self) -> Result<(), String> {
        let (now, from, until) = (ASN1Time::now(), self.0.validity().not_before, self.expiry());
        if now > until {
            Err(format!("the certificate of {:?} expired on {until}", self.subject()))
        } else if now < from {
            Err(format!("the certificate of {:?} is not valid until {from}", self.subject()))
        } else {
            Ok(())
        }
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
