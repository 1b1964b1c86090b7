//! TLS settings.

use super::key::{Key, settings};
use crate::setting::{boolean, class, list, password, string};

const STORE_TYPES: &[&str] = &["JKS", "PKCS12", "PEM"];

settings! {
    "TLS", Honoured => {
        pub SSL_KEYSTORE_LOCATION: Key<String> = string("ssl.keystore.location", "").per_broker()
            .help("A JKS, PKCS12 or PEM file with the broker's key and certificates. It is loaded again when it changes.");
        pub SSL_KEYSTORE_TYPE: Key<String> =
            string("ssl.keystore.type", "JKS").of(STORE_TYPES).any_case().per_broker()
            .help("The file's content decides how it is read, whichever of these is set.");
        pub SSL_ENDPOINT_IDENTIFICATION_ALGORITHM: Key<String> =
            string("ssl.endpoint.identification.algorithm", "https").per_broker()
            .help("Empty turns off the check that another node's certificate names its host.");
        pub SSL_KEYSTORE_PASSWORD: Key<String> = password("ssl.keystore.password").per_broker()
            .help("Opens a JKS or PKCS12 key store.");
        pub SSL_KEYSTORE_KEY: Key<String> = password("ssl.keystore.key").per_broker()
            .help("The broker's key as PEM text, in place of a file.");
        pub SSL_KEYSTORE_CERTIFICATE_CHAIN: Key<String> =
            password("ssl.keystore.certificate.chain").per_broker()
            .help("The certificates for `ssl.keystore.key` as PEM text, the broker's own first.");
        pub SSL_KEY_PASSWORD: Key<String> = password("ssl.key.password").per_broker()
            .help("Opens an encrypted PEM key, or a JKS key whose password is not its store's.");
        pub SSL_TRUSTSTORE_LOCATION: Key<String> =
            string("ssl.truststore.location", "").per_broker()
            .help("A JKS, PKCS12 or PEM file with the authorities and the single certificates to trust. It is loaded again when it changes.");
        pub SSL_TRUSTSTORE_TYPE: Key<String> =
            string("ssl.truststore.type", "JKS").of(STORE_TYPES).any_case().per_broker()
            .help("As `ssl.keystore.type`.");
        pub SSL_TRUSTSTORE_PASSWORD: Key<String> = password("ssl.truststore.password").per_broker()
            .help("Opens a JKS or PKCS12 trust store.");
        pub SSL_TRUSTSTORE_CERTIFICATES: Key<String> =
            password("ssl.truststore.certificates").per_broker()
            .help("The authorities as PEM text, in place of a file.");
        pub SSL_CLIENT_AUTH: Key<String> = string("ssl.client.auth", "none")
            .of(&["required", "requested", "none"]).any_case().per_broker()
            .help("Whether clients must, or may, show a certificate. A `SASL_SSL` listener heeds only its own `listener.name.NAME.ssl.client.auth`.");
        pub SSL_PRINCIPAL_MAPPING_RULES: Key<String> =
            string("ssl.principal.mapping.rules", "DEFAULT")
            .help("Turns a certificate's subject into a user name. The first rule that matches decides.");
        pub SSL_ENABLED_PROTOCOLS: Key<String> =
            list("ssl.enabled.protocols", "TLSv1.2,TLSv1.3").per_broker()
            .help("The versions of TLS on offer. None is older than 1.2.");
        pub SSL_CIPHER_SUITES: Key<String> = list("ssl.cipher.suites", "").per_broker()
            .help("The cipher suites on offer, by their IANA names. Unset: all that the broker has.");
    }

    "TLS plug-ins", Refused("Java plug-ins cannot be loaded, so its checks would not be made") => {
        class("ssl.engine.factory.class", "").per_broker();
    }

    "Java's TLS", NoEffect("it chooses a part of Java's TLS, and this broker uses rustls") => {
        string("ssl.keymanager.algorithm", "SunX509").per_broker();
        string("ssl.provider", "").per_broker();
        string("ssl.secure.random.implementation", "").per_broker();
        // Any other is a plug-in, whose checks would be lost.
        string("ssl.trustmanager.algorithm", "PKIX").of(&["PKIX", "SunPKIX", "SunX509", "X509", "X.509"]).any_case().per_broker();
    }

    "The default TLS version", NoEffect("ssl.enabled.protocols alone chooses the versions") => {
        string("ssl.protocol", "TLSv1.3").per_broker();
    }

    "Checks on renewed certificates",
    NoEffect("it guards changes through the admin API, and certificates are renewed only in their files") => {
        boolean("ssl.allow.dn.changes", "false");
        boolean("ssl.allow.san.changes", "false");
    }
}
