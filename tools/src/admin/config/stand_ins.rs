//! Broker keys that stand in for each other, and which of them decides.
//!
//! DescribeConfigs gives each of them a value, and does not say which belong together.

use tailrace_config::principal_of;

use super::owner::{DEFAULT, Setting};

/// The key that decides in place of `setting`, unless its own value is in force. `all` are the
/// settings of its broker.
pub fn overruled_by<'a>(setting: &Setting, all: &'a [Setting]) -> Option<&'a str> {
    // In one source, an earlier key beats a later one.
    let family = principal_of(&setting.name)?.family();
    let members = family.filter_map(|key| all.iter().find(|it| it.name.as_str() == key.name));
    let strongest = members.filter(|it| it.value.is_some()).min_by_key(|it| it.config_source)?;
    // Tailrace gives the first key the value of the one that was set, and names that one.
    let set_as = strongest.synonyms.first().filter(|_| strongest.config_source != DEFAULT);
    let decider = set_as.map_or(&strongest.name, |it| &it.name);
    (setting.name != strongest.name && setting.name != *decider).then_some(decider.as_str())
}
