//! Finds a mechanism's login module: in `sasl.jaas.config`, or else in the JAAS file.
//!
//! The file is read only if a module is needed that no setting gives.

use std::path::Path;

use super::jaas::{self, LoginModule};
use super::keys::{JAAS_FILE, SASL_JAAS_CONFIG};
use super::layers::{Entry, Layers, Origin};
use super::properties;
use super::scoped::Scoped;
use super::users::Mechanism;

/// The place to blame, and the message.
pub(super) type Fault = (Origin, String);

pub(super) struct Found {
    pub module: LoginModule,
    /// The key, or the file and its section.
    pub name: String,
    pub origin: Origin,
}

impl Found {
    pub fn fault(&self, why: &str) -> Fault {
        (self.origin.clone(), format!("{}: {why}", self.name))
    }

    /// An option that is not empty.
    pub fn option(&self, wanted: &str) -> Result<Option<&str>, Fault> {
        match self.module.options.iter().rfind(|(key, _)| key == wanted) {
            Some((_, value)) if value.contains("${") => {
                Err(self.fault(&format!("{wanted} holds a placeholder that nothing fills in")))
            }
            found => Ok(found.map(|(_, value)| value.as_str()).filter(|it| !it.is_empty())),
        }
    }
}

pub(super) fn class_of(mechanism: Mechanism) -> &'static str {
    match mechanism {
        Mechanism::Plain => "org.apache.kafka.common.security.plain.PlainLoginModule",
        Mechanism::ScramSha256 | Mechanism::ScramSha512 => {
            "org.apache.kafka.common.security.scram.ScramLoginModule"
        }
        Mechanism::OAuthBearer => {
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
        }
    }
}

pub(super) fn of_listener(
    values: &Scoped<'_>,
    mechanism: Mechanism,
) -> Result<Option<Found>, Fault> {
    let own = format!("{}.KafkaServer", values.listener.to_ascii_lowercase());
    match values.of_mechanism(mechanism, SASL_JAAS_CONFIG) {
        Some(entry) => in_setting(entry).map(Some),
        None => in_file(values.layers, &[&own, "KafkaServer"], mechanism),
    }
}

pub(super) fn of_client(layers: &Layers, mechanism: Mechanism) -> Result<Option<Found>, Fault> {
    match layers.find(SASL_JAAS_CONFIG) {
        Some(entry) => in_setting(entry).map(Some),
        None => in_file(layers, &["KafkaClient"], mechanism),
    }
}

fn in_setting(Entry { key, value, origin }: &Entry) -> Result<Found, Fault> {
    let module = jaas::parse(value).map_err(|why| (origin.clone(), format!("{key}: {why}")))?;
    Ok(Found { module, name: key.clone(), origin: origin.clone() })
}

/// Only the first of `sections` that the file has counts.
fn in_file(
    layers: &Layers,
    sections: &[&str],
    mechanism: Mechanism,
) -> Result<Option<Found>, Fault> {
    let Some(Entry { value: path, origin, .. }) = layers.find(JAAS_FILE) else { return Ok(None) };
    let fault = |why| (origin.clone(), format!("cannot use the JAAS file {why}"));
    let text = properties::read_text(Path::new(path)).map_err(fault)?;
    let mut file = jaas::parse_file(&text).map_err(|why| fault(format!("{path}:{why}")))?;
    let Some((section, modules)) = sections.iter().find_map(|&it| file.remove_entry(it)) else {
        return Ok(None);
    };
    let module = modules.into_iter().find(|it| it.class == class_of(mechanism));
    let name = format!("{section} in {path}");
    Ok(module.map(|module| Found { module, name, origin: origin.clone() }))
}
