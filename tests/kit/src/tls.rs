//! Certificates: an authority for one test, and the settings and clients that go with it.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ALL_VERSIONS, ClientConfig, RootCertStore, SupportedProtocolVersion};
use tempfile::{NamedTempFile, TempDir};

/// A key and its certificate, in PEM.
pub struct Identity {
    /// In PKCS#8.
    pub key: String,
    /// Without its authority's.
    pub certificate: String,
}

impl Identity {
    /// One on P-256 that is its own authority, for a broker on loopback.
    pub fn self_signed(name: &str) -> Identity {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let certificate = named(name).self_signed(&key).unwrap().pem();
        Identity { key: key.serialize_pem(), certificate }
    }

    /// The certificate, for rustls.
    pub fn chain(&self) -> Vec<CertificateDer<'static>> {
        vec![CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap()]
    }

    /// The key, for rustls.
    pub fn private_key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap()
    }

    /// Both, as a PEM key store holds them.
    pub fn pem(&self) -> String {
        format!("{}{}", self.key, self.certificate)
    }
}

/// An authority, and a directory that holds its certificate and a broker's key store.
pub struct Pki {
    authority: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
    /// The path of a PEM file with a key and a certificate for the loopback addresses.
    pub keystore: String,
    /// The path of a PEM file with the authority's certificate.
    pub truststore: String,
}

impl Default for Pki {
    fn default() -> Pki {
        Pki::new()
    }
}

impl Pki {
    /// A new authority, which no other trusts.
    pub fn new() -> Pki {
        let mut params = named(&format!("authority {}", fastrand::u64(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let (directory, keystore, truststore) =
            (TempDir::new().unwrap(), String::new(), String::new());
        let mut pki = Pki { authority, directory, keystore, truststore };
        pki.keystore = pki.write("broker.pem", pki.issue("broker").pem());
        pki.truststore = pki.write("authority.pem", pki.authority());
        pki
    }

    /// The authority's certificate, in PEM.
    pub fn authority(&self) -> String {
        self.authority.pem()
    }

    /// An identity with the subject `CN=name`, good for a client and for a broker on loopback.
    pub fn issue(&self, name: &str) -> Identity {
        self.issue_with(name, |_| {})
    }

    /// [`Pki::issue`], with a certificate that ran out in 2001.
    pub fn issue_expired(&self, name: &str) -> Identity {
        self.issue_with(name, |params| params.not_after = rcgen::date_time_ymd(2001, 1, 1))
    }

    /// [`Pki::issue`], after `change`.
    pub fn issue_with(&self, name: &str, change: impl FnOnce(&mut CertificateParams)) -> Identity {
        let (mut params, key) = (named(name), KeyPair::generate().unwrap());
        change(&mut params);
        let certificate = params.signed_by(&key, &self.authority).unwrap().pem();
        Identity { key: key.serialize_pem(), certificate }
    }

    /// Where its files are.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Replaces a private file in one step, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.directory().join(name);
        write_private(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// The settings of one `SSL` listener on a free loopback port, and then `more`, which win.
    pub fn settings<'a>(&'a self, more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
        let mut settings = vec![
            ("listeners", "SSL://127.0.0.1:0"),
            ("ssl.keystore.location", &self.keystore),
            ("ssl.truststore.location", &self.truststore),
        ];
        settings.retain(|(key, _)| more.iter().all(|(other, _)| other != key));
        settings.extend(more);
        settings
    }

    /// For a client that trusts this authority and has no certificate.
    pub fn client(&self) -> ClientConfig {
        client_config(&self.authority(), None, ALL_VERSIONS)
    }

    /// For a client that trusts this authority and shows `identity`.
    pub fn client_as(&self, identity: &Identity) -> ClientConfig {
        client_config(&self.authority(), Some(identity), ALL_VERSIONS)
    }
}

/// Replaces a file in one step, with one that only its owner can read.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(path.with_file_name(""))?;
    draft.write_all(content.as_ref())?;
    draft.persist(path)?;
    Ok(())
}

fn named(name: &str) -> CertificateParams {
    let hosts = ["localhost", "127.0.0.1", "::1"].map(String::from);
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// For a client that trusts the PEM certificate `authority`. Its clones share their sessions.
pub fn client_config(
    authority: &str,
    identity: Option<&Identity>,
    versions: &[&'static SupportedProtocolVersion],
) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.as_bytes()).unwrap()).unwrap();
    #[allow(deprecated, reason = "the broker uses ring too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
    let builder = builder.unwrap().with_root_certificates(roots);
    let Some(identity) = identity else { return builder.with_no_client_auth() };
    builder.with_client_auth_cert(identity.chain(), identity.private_key()).unwrap()
}
