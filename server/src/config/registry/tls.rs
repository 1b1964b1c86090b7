//! TLS settings.

use super::group::Group;
use crate::config::setting::{Status, boolean, class, list, password, string};

#[rustfmt::skip]
pub(super) const GROUPS: &[Group] = &[
    Group {
        title: "TLS",
        status: Status::NoEffect("this version has no TLS listeners"),
        settings: &[
            boolean("ssl.allow.dn.changes", "false"),
            boolean("ssl.allow.san.changes", "false"),
            list("ssl.cipher.suites", "").per_broker(),
            string("ssl.client.auth", "none").of(&["required", "requested", "none"]).per_broker(),
            list("ssl.enabled.protocols", "TLSv1.2,TLSv1.3").per_broker(),
            string("ssl.endpoint.identification.algorithm", "https").per_broker(),
            class("ssl.engine.factory.class", "").per_broker(),
            password("ssl.key.password").per_broker(),
            string("ssl.keymanager.algorithm", "SunX509").per_broker(),
            password("ssl.keystore.certificate.chain").per_broker(),
            password("ssl.keystore.key").per_broker(),
            string("ssl.keystore.location", "").per_broker(),
            password("ssl.keystore.password").per_broker(),
            string("ssl.keystore.type", "JKS").per_broker(),
            string("ssl.principal.mapping.rules", "DEFAULT"),
            string("ssl.protocol", "TLSv1.3").per_broker(),
            string("ssl.provider", "").per_broker(),
            string("ssl.secure.random.implementation", "").per_broker(),
            string("ssl.trustmanager.algorithm", "PKIX").per_broker(),
            password("ssl.truststore.certificates").per_broker(),
            string("ssl.truststore.location", "").per_broker(),
            password("ssl.truststore.password").per_broker(),
            string("ssl.truststore.type", "JKS").per_broker(),
        ],
    },
];
