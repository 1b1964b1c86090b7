//! The authorizer's settings.

use std::collections::HashSet;

use super::Settings;
use super::finding::Report;
use super::keys::{
    ACLS_RUN_OPEN, ALLOW_EVERYONE_IF_NO_ACL_FOUND, AUTHORIZER_CLASS_NAME, SUPER_USERS,
};
use super::layers::{Entry, Layers};

const STANDARD: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

/// What decides access besides the ACLs.
#[derive(Clone, Debug, Default)]
pub struct AuthorizerConfig {
    /// The names in `super.users`, without `User:`.
    pub super_users: HashSet<String>,
    pub allows_uncovered: bool,
}

fn principals(list: &str) -> impl Iterator<Item = &str> {
    list.split(';').map(str::trim).filter(|it| !it.is_empty())
}

pub(super) fn check(layers: &Layers, report: &mut Report) {
    let Some(class) = layers.find(AUTHORIZER_CLASS_NAME) else {
        let idle = [layers.find(SUPER_USERS), layers.find(ALLOW_EVERYONE_IF_NO_ACL_FOUND)];
        for entry in idle.into_iter().flatten() {
            report.ignore(entry, &format!("{AUTHORIZER_CLASS_NAME} is not set"));
        }
        return;
    };
    if class.value != STANDARD {
        let why = format!("Java plug-ins cannot be loaded; for ACLs, set it to {STANDARD}");
        report.refuse(class, &why);
    }
    if let Some(Entry { key, origin, value }) = layers.find(SUPER_USERS)
        && principals(value).any(|it| !it.starts_with("User:"))
    {
        report.error(origin, format!("{key} must be a list like User:admin;User:ops"));
    }
}

impl Settings {
    /// Why this broker must not serve a cluster that has ACLs, if it must not.
    pub fn objection_to_acls(&self) -> Option<String> {
        let is_open = self.layers.find(AUTHORIZER_CLASS_NAME).is_none();
        (is_open && !self.layers.get(ACLS_RUN_OPEN)).then(|| {
            format!(
                "the cluster has ACLs, and this node would enforce none of them; set \
                 {AUTHORIZER_CLASS_NAME}={STANDARD}, or {ACLS_RUN_OPEN}=true to let every client do everything"
            )
        })
    }

    /// `None` if ACLs are off.
    pub fn authorizer(&self) -> Option<AuthorizerConfig> {
        self.layers.find(AUTHORIZER_CLASS_NAME)?;
        let list = self.layers.get(SUPER_USERS);
        let names = principals(&list).filter_map(|it| it.strip_prefix("User:"));
        Some(AuthorizerConfig {
            super_users: names.map(Into::into).collect(),
            allows_uncovered: self.layers.get(ALLOW_EVERYONE_IF_NO_ACL_FOUND),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ConfigError, Inputs};

    const CLASS: &str = "authorizer.class.name";

    fn load(pairs: &[(&str, &str)]) -> Result<Settings, ConfigError> {
        let overrides = pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        Settings::load(&Inputs { overrides, ..Inputs::default() })
    }

    #[test]
    fn super_users_are_split_at_semicolons_only() {
        let settings =
            load(&[(CLASS, STANDARD), ("super.users", "User:a; User:CN=b,O=c;")]).unwrap();
        assert_eq!(
            settings.authorizer().unwrap().super_users,
            ["a".into(), "CN=b,O=c".into()].into()
        );
        let error = load(&[(CLASS, STANDARD), ("super.users", "admin")]).unwrap_err();
        assert!(error.to_string().contains("must be a list like User:admin"), "{error}");
    }

    #[test]
    fn other_class_is_refused_with_the_name_of_the_right_one() {
        let error = load(&[(CLASS, "kafka.security.authorizer.AclAuthorizer")]).unwrap_err();
        assert!(error.to_string().contains(STANDARD), "{error}");
    }

    #[test]
    fn super_users_without_an_authorizer_get_a_warning() {
        let settings = load(&[("super.users", "admin")]).unwrap();
        assert!(settings.authorizer().is_none());
        assert!(settings.findings()[0].to_string().contains("authorizer.class.name is not set"));
    }
}
