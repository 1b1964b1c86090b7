//! Reads Java's own key store format.

use jks::common::WHITENER_MESSAGE;
use jks::decoder::Decoder;
use jks::{Entry, KeyStoreError, keyprotector};
use rustls::pki_types::PrivateKeyDer;
use tailrace_config::{Hidden, Store};

use super::store::Certificates;

pub const MAGIC: [u8; 4] = jks::common::MAGIC.to_be_bytes();

const DIGEST_BYTES: usize = 20;

/// The first key, and its chain. As in Java, a key with no password of its own has its store's.
pub fn identity(
    store: &Store,
    bytes: &[u8],
    key_password: Option<&Hidden>,
) -> Result<(PrivateKeyDer<'static>, Certificates), String> {
    let needed = || format!("it needs {}", store.password_key);
    let password = store.password.as_ref().or(key_password).ok_or_else(needed)?;
    let key = entries(store, bytes, Some(password))?.into_iter().find_map(|entry| match entry {
        Entry::PrivateKey(key) => Some(key),
        Entry::TrustedCertificate(_) => None,
    });
    let key = key.ok_or("it holds no private key")?;
    let secret = utf16(key_password.unwrap_or(password));
    let der = keyprotector::decrypt(&key.private_key, &secret, <[u8]>::to_vec);
    let der = der.map_err(|error| match (error, key_password) {
        (KeyStoreError::InvalidDigest, Some(_)) => "ssl.key.password is wrong".to_owned(),
        (KeyStoreError::InvalidDigest, None) => "its key needs ssl.key.password".to_owned(),
        (other, _) => unreadable(other),
    })?;
    let chain = key.certificate_chain.into_iter().map(|it| it.content.into());
    Ok((PrivateKeyDer::Pkcs8(der.into()), chain.collect()))
}

/// Java trusts a key's own certificate too, and reads a trust store that it has no password for.
pub fn trusted(store: &Store, bytes: &[u8]) -> Result<Certificates, String> {
    let certificate = |entry| match entry {
        Entry::PrivateKey(key) => key.certificate_chain.into_iter().next(),
        Entry::TrustedCertificate(entry) => Some(entry.certificate),
    };
    let entries = entries(store, bytes, store.password.as_ref())?;
    Ok(entries.into_iter().filter_map(certificate).map(|it| it.content.into()).collect())
}

/// The crate's own loader believes the file's counts before it has checked them, and takes each byte
/// of a password for a character. So the digest comes first here.
fn entries(store: &Store, bytes: &[u8], password: Option<&Hidden>) -> Result<Vec<Entry>, String> {
    let (mut body, digest) =
        bytes.split_last_chunk::<DIGEST_BYTES>().ok_or("the JKS file is cut short")?;
    if let Some(password) = password {
        let mut digest = &digest[..];
        let mut check = Decoder::new(&mut digest);
        [&utf16(password), WHITENER_MESSAGE, body].iter().for_each(|it| check.update_digest(it));
        let wrong = |_| format!("{} is wrong, or the file is damaged", store.password_key);
        check.verify_digest().map_err(wrong)?;
    }
    let mut decoder = Decoder::new(&mut body);
    let mut number = || decoder.read_u32().map_err(unreadable);
    let (_magic, version, count) = (number()?, number()?, number()?);
    let mut entries = Vec::new();
    for _ in 0..count {
        let tag = decoder.read_u32().map_err(unreadable)?;
        decoder.read_string().map_err(unreadable)?;
        let entry = match tag {
            jks::common::TRUSTED_CERT_TAG => {
                decoder.read_trusted_certificate_entry(version).map(Entry::TrustedCertificate)
            }
            jks::common::PRIVATE_KEY_TAG if password.is_none() => {
                return Err(format!("it holds a key, and so needs {}", store.password_key));
            }
            jks::common::PRIVATE_KEY_TAG => {
                decoder.read_private_key_entry(version).map(Entry::PrivateKey)
            }
            other => Err(KeyStoreError::UnknownEntryTag(other)),
        };
        entries.push(entry.map_err(unreadable)?);
    }
    Ok(entries)
}

fn utf16(password: &Hidden) -> Vec<u8> {
    password.0.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

fn unreadable(error: KeyStoreError) -> String {
    format!("it cannot be read as JKS ({error})")
}
