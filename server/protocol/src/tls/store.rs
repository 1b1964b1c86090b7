//! Reads keys and certificates from JKS, PKCS12 and PEM. The content decides which, as in Java.
//!
//! Errors are for the operator, and hold nothing of the content.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use p12_keystore::error::Error as Pkcs12Error;
use p12_keystore::{Certificate, KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tailrace_config::{Hidden, Place, Store};

use super::{jks, pem};

const FILE_BYTES_MAX: u64 = 4 << 20;

const JCEKS_MAGIC: [u8; 4] = [0xce; 4];

pub type Certificates = Vec<CertificateDer<'static>>;

pub fn read(store: &Store) -> Result<Vec<u8>, String> {
    match &store.place {
        Place::Inline(text) => Ok(text.0.clone().into_bytes()),
        Place::File(path) => read_file(path),
    }
}

pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = std::fs::metadata(path).and_then(|found| match found.is_file() {
        true => File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes),
        // A pipe would block for ever.
        false => Err(std::io::Error::other("it is not a file")),
    });
    if read.map_err(|error| error.to_string())? as u64 > FILE_BYTES_MAX {
        return Err(format!("it is larger than {FILE_BYTES_MAX} bytes"));
    }
    Ok(bytes)
}

/// A key, and the certificates that came with it.
pub fn identity(
    store: &Store,
    bytes: &[u8],
    key_password: Option<&Hidden>,
) -> Result<(PrivateKeyDer<'static>, Certificates), String> {
    if bytes.starts_with(&jks::MAGIC) {
        return jks::identity(store, bytes, key_password);
    }
    if let Some(text) = as_pem(store, bytes)? {
        let sections = pem::sections(&text)?;
        let key = sections.iter().find(|(label, _)| label.ends_with("PRIVATE KEY"));
        let (label, der) = key.ok_or("it holds no private key")?;
        return Ok((pem_key(label, der.clone(), key_password)?, pem_certificates(sections)));
    }
    let password = store.password.as_ref().or(key_password).map_or("", |it| &it.0);
    let keys = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict);
    let keys = keys.map_err(|error| explain(store, &error))?;
    let (_, entry) = keys.private_key_chain().ok_or("it holds no key with a certificate")?;
    let key = PrivateKeyDer::Pkcs8(entry.key().as_der().to_vec().into());
    Ok((key, entry.certs().iter().map(to_der).collect()))
}

/// The certificates that a trust store trusts.
pub fn trusted(store: &Store, bytes: &[u8]) -> Result<Certificates, String> {
    if bytes.starts_with(&jks::MAGIC) {
        return jks::trusted(store, bytes);
    }
    if let Some(text) = as_pem(store, bytes)? {
        return Ok(pem_certificates(pem::sections(&text)?));
    }
    let password = store.password.as_ref().map_or("", |it| &it.0);
    let archive =
        Pkcs12Archive::from_pkcs12(bytes, password).map_err(|error| explain(store, &error))?;
    // Java trusts a key's own certificate and not the rest of its chain. OpenSSL marks nothing.
    let bags = archive.certs.iter();
    let trusted =
        bags.filter(|bag| bag.trusted || bag.local_key_id.is_some() || archive.keys.is_empty());
    Ok(trusted.map(|bag| to_der(&bag.cert)).collect())
}

/// `None` for what may be PKCS12.
fn as_pem(store: &Store, bytes: &[u8]) -> Result<Option<String>, String> {
    let text = String::from_utf8_lossy(bytes);
    match &store.place {
        Place::File(path) if bytes.starts_with(&JCEKS_MAGIC) => Err(format!(
            "it is a JCEKS file; convert it with `keytool -importkeystore -srckeystore {0} \
                 -srcstoretype JCEKS -destkeystore {0}.p12 -deststoretype PKCS12`, and name the new file",
            path.display()
        )),
        _ if text.contains(pem::BEGIN) => Ok(Some(text.into_owned())),
        // A DER sequence.
        Place::File(_) if bytes.starts_with(&[0x30]) => Ok(None),
        Place::File(_) => Err("it is not JKS, PKCS12 or PEM".to_owned()),
        Place::Inline(_) => Err("it is not PEM".to_owned()),
    }
}

fn explain(store: &Store, error: &Pkcs12Error) -> String {
    match error {
        Pkcs12Error::MacError(_) if store.password.is_none() => {
            format!("it needs {}", store.password_key)
        }
        Pkcs12Error::MacError(_) => format!("{} is wrong", store.password_key),
        Pkcs12Error::UnpadError | Pkcs12Error::Pkcs5Error(_) => {
            format!("{} does not decrypt all of it ({error})", store.password_key)
        }
        _ => format!("it cannot be read as PKCS12 ({error})"),
    }
}

fn to_der(certificate: &Certificate) -> CertificateDer<'static> {
    certificate.as_der().to_vec().into()
}

fn pem_certificates(sections: Vec<(&str, Vec<u8>)>) -> Certificates {
    let certificates = sections.into_iter().filter(|(label, _)| *label == "CERTIFICATE");
    certificates.map(|(_, der)| der.into()).collect()
}

fn pem_key(
    label: &str,
    der: Vec<u8>,
    password: Option<&Hidden>,
) -> Result<PrivateKeyDer<'static>, &'static str> {
    match label {
        "PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs8(der.into())),
        "RSA PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs1(der.into())),
        "EC PRIVATE KEY" => Ok(PrivateKeyDer::Sec1(der.into())),
        "ENCRYPTED PRIVATE KEY" => {
            let password = password.ok_or("the key is encrypted, and needs ssl.key.password")?;
            let encrypted = EncryptedPrivateKeyInfoRef::try_from(der.as_slice()).ok();
            let encrypted = encrypted.filter(|it| it.encryption_algorithm.pbes2().is_some());
            let encrypted = encrypted.ok_or(
                "the key's encryption is not supported; convert it with \
                 `openssl pkcs8 -topk8 -v2 aes256 -in OLD -out NEW`",
            )?;
            let key = encrypted.decrypt(&password.0).map_err(|_| "ssl.key.password is wrong")?;
            Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
        }
        _ => Err("the key is not PKCS#8, PKCS#1 or SEC1"),
    }
}
