//! TLS settings.

use super::group::Group;
use crate::setting::{Setting, Status, boolean, class, list, password, string};

const STORE_TYPES: &[&str] = &["JKS", "PKCS12", "PEM"];

#[rustfmt::skip]
const HONOURED: &[Setting] = &[
    string("ssl.keystore.location", "")
        .per_broker()
        .help("A PEM or PKCS12 file with the broker's key and certificates. It is loaded again when it changes."),
    string("ssl.keystore.type", "JKS")
        .of(STORE_TYPES)
        .any_case()
        .per_broker()
        .help("The file's content decides how it is read, whichever of these is set. A true JKS file is refused."),
    string("ssl.endpoint.identification.algorithm", "https")
        .per_broker()
        .help("Empty turns off the check that another node's certificate names its host."),
    password("ssl.keystore.password").per_broker().help("Opens a PKCS12 key store."),
    password("ssl.keystore.key").per_broker().help("The broker's key as PEM text, in place of a file."),
    password("ssl.keystore.certificate.chain")
        .per_broker()
        .help("The certificates for `ssl.keystore.key` as PEM text, the broker's own first."),
    password("ssl.key.password").per_broker().help("Opens an encrypted PEM key."),
    string("ssl.truststore.location", "")
        .per_broker()
        .help("A PEM or PKCS12 file with the authorities that sign client certificates. It is loaded again when it changes."),
    string("ssl.truststore.type", "JKS")
        .of(STORE_TYPES)
        .any_case()
        .per_broker()
        .help("As `ssl.keystore.type`."),
    password("ssl.truststore.password").per_broker().help("Opens a PKCS12 trust store."),
    password("ssl.truststore.certificates").per_broker().help("The authorities as PEM text, in place of a file."),
    string("ssl.client.auth", "none")
        .of(&["required", "requested", "none"])
        .any_case()
        .per_broker()
        .help("Whether clients must, or may, show a certificate. A `SASL_SSL` listener heeds only its own `listener.name.NAME.ssl.client.auth`."),
    string("ssl.principal.mapping.rules", "DEFAULT")
        .help("Turns a certificate's subject into a user name. The first rule that matches decides."),
    list("ssl.enabled.protocols", "TLSv1.2,TLSv1.3").per_broker().help("The versions of TLS on offer. None is older than 1.2."),
    list("ssl.cipher.suites", "").per_broker().help("The cipher suites on offer, by their IANA names. Unset: all that the broker has."),
];

#[rustfmt::skip]
pub(super) const GROUPS: &[Group] = &[
    Group { title: "TLS", status: Status::Honoured, settings: HONOURED },
    Group {
        title: "TLS plug-ins",
        status: Status::Refused("Java plug-ins cannot be loaded, so its checks would not be made"),
        settings: &[class("ssl.engine.factory.class", "").per_broker()],
    },
    Group {
        title: "Java's TLS",
        status: Status::NoEffect("it chooses a part of Java's TLS, and this broker uses rustls"),
        settings: &[
            string("ssl.keymanager.algorithm", "SunX509").per_broker(),
            string("ssl.provider", "").per_broker(),
            string("ssl.secure.random.implementation", "").per_broker(),
            // Any other is a plug-in, whose checks would be lost.
            string("ssl.trustmanager.algorithm", "PKIX").of(&["PKIX", "SunPKIX", "SunX509", "X509", "X.509"]).any_case().per_broker(),
        ],
    },
    Group {
        title: "The default TLS version",
        status: Status::NoEffect("ssl.enabled.protocols alone chooses the versions"),
        settings: &[string("ssl.protocol", "TLSv1.3").per_broker()],
    },
    
    Group {
        title: "Checks on renewed certificates",
        status: Status::NoEffect("it guards changes through the admin API, and certificates are renewed only in their files"),
        settings: &[boolean("ssl.allow.dn.changes", "false"), boolean("ssl.allow.san.changes", "false")],
    },
];
