//! Kafka's built-in config providers, which fill in `${NAME:KEY}` and `${NAME:PATH:KEY}`.
//!
//! Only what is read at start-up passes through here. A value from the admin API never does, so no
//! client can have a file or a variable read. No message holds what a provider gave.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::finding::Report;
use super::keys::CONFIG_PROVIDERS;
use super::layers::{Entry, Origin};
use super::setting::{Setting, Status, items};
use super::{properties, registry};

const PACKAGE: &str = "org.apache.kafka.common.config.provider";

/// The names that the guides use, with the class that each stands for there.
const USUAL_NAMES: [(&str, &str); 4] = [
    ("env", "EnvVarConfigProvider"),
    ("file", "FileConfigProvider"),
    ("dir", "DirectoryConfigProvider"),
    ("directory", "DirectoryConfigProvider"),
];

/// Each has its allowlist, if it was given one.
enum Provider {
    Environment(Option<Regex>),
    File(Option<Vec<PathBuf>>),
    Directory(Option<Vec<PathBuf>>),
}

struct Providers<'a> {
    /// One that cannot be had keeps the reason, which matters only if it is used.
    declared: HashMap<String, Result<Provider, String>>,
    /// Looked at before the process's own variables.
    env: &'a [(String, String)],
    variables_read: HashSet<String>,
}

/// Fills in the entries' placeholders, and takes out the entries that describe providers.
/// `is_used` says of a key that is no broker's whether it is read all the same.
pub(super) fn expand(
    entries: &mut Vec<Entry>,
    env: &[(String, String)],
    is_used: impl Fn(&str) -> bool,
    report: &mut Report,
) {
    let declared = declared(entries, report);
    let mut providers = Providers { declared, env, variables_read: HashSet::new() };
    let mut seen = HashSet::new();
    // From the end, so that what is overridden is not read.
    for at in (0..entries.len()).rev() {
        let Entry { key, value, origin } = &entries[at];
        let setting = registry::any_broker_key(key);
        let is_read = setting.is_some() || is_used(key);
        if !seen.insert(key.clone()) || !is_read || !value.contains("${") {
            continue;
        }
        match providers.fill(value).and_then(|filled| checked(filled, value, setting)) {
            Ok(filled) => {
                // As in a file for a shell. Elsewhere they are an error, but a password may have them.
                let is_quoted = |quote| filled.starts_with(quote) && filled.ends_with(quote);
                if filled != *value && ['"', '\''].into_iter().any(is_quoted) {
                    report.warn(origin, format!("{key} is in quotes, which are part of the value"));
                }
                entries[at].value = filled;
            }
            Err(_) if setting.is_some_and(|it| matches!(it.status, Status::NoEffect(_))) => {}
            Err(_) if setting.is_some_and(|it| it.is_lenient) && providers.declared.is_empty() => {}
            Err(why) => {
                report.error(origin, format!("{key} cannot be honoured: {why}"));
                entries.remove(at);
            }
        }
    }
    // A secret in a variable such as KAFKA_STORE_PASSWORD is not an unknown setting.
    entries.retain(|Entry { key, origin, .. }| {
        !matches!(origin, Origin::Variable(name) if providers.variables_read.contains(name))
            || registry::any_broker_key(key).is_some()
    });
}

/// The usual message about a bad value would quote it.
fn checked(filled: String, written: &str, setting: Option<&Setting>) -> Result<String, String> {
    match setting.filter(|_| filled != written).and_then(|it| it.unmet_by(&filled)) {
        Some(expected) => Err(format!("what its provider gives is not {expected}")),
        None => Ok(filled),
    }
}

fn declared(
    entries: &mut Vec<Entry>,
    report: &mut Report,
) -> HashMap<String, Result<Provider, String>> {
    let Some(list) = entries.iter().rfind(|it| it.is(CONFIG_PROVIDERS)).cloned() else {
        return HashMap::new();
    };
    let mut declared = HashMap::new();
    for name in items(&list.value).collect::<indexmap::IndexSet<_>>() {
        let prefix = format!("{CONFIG_PROVIDERS}.{name}.");
        let own: Vec<Entry> = entries.extract_if(.., |it| it.key.starts_with(&prefix)).collect();
        let provider = Provider::new(&prefix, &own, report);
        if let Err(why) = &provider {
            report.warn(&list.origin, format!("the provider {name} cannot be used: {why}"));
        }
        declared.insert(name.to_owned(), provider);
    }
    declared
}

impl Provider {
    /// `own` are the entries whose keys begin with `prefix`.
    fn new(prefix: &str, own: &[Entry], report: &mut Report) -> Result<Provider, String> {
        let find = |ending: &str| own.iter().rfind(|it| it.key[prefix.len()..] == *ending);
        let class = find("class").ok_or_else(|| format!("{prefix}class is not set"))?;
        let class = class.value.strip_prefix(PACKAGE).unwrap_or_default();
        let parameter = match class {
            ".EnvVarConfigProvider" => "param.allowlist.pattern",
            ".FileConfigProvider" | ".DirectoryConfigProvider" => "param.allowed.paths",
            _ => {
                return Err(format!(
                    "Java plug-ins cannot be loaded; {prefix}class must be EnvVarConfigProvider, \
                     FileConfigProvider or DirectoryConfigProvider, in {PACKAGE}"
                ));
            }
        };
        // A misspelt allowlist would allow everything.
        for entry in
            own.iter().filter(|it| !["class", parameter].contains(&&it.key[prefix.len()..]))
        {
            report.refuse(entry, &format!("this provider takes only {prefix}{parameter}"));
        }
        let allowlist = find(parameter);
        let value = allowlist.map(|it| it.value.as_str());
        let provider = match class {
            ".EnvVarConfigProvider" => value.map(pattern).transpose().map(Provider::Environment),
            ".FileConfigProvider" => allowed_paths(value).map(Provider::File),
            _ => allowed_paths(value).map(Provider::Directory),
        };
        if let (Err(why), Some(entry)) = (&provider, allowlist) {
            report.refuse(entry, why);
        }
        provider
    }
}

fn pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text)
        .and_then(|_| Regex::new(&format!("^(?:{text})$")))
        .map_err(|error| format!("its pattern cannot be used ({error})"))
}

fn allowed_paths(list: Option<&str>) -> Result<Option<Vec<PathBuf>>, String> {
    let real = |path: &str| match Path::new(path).is_absolute() {
        true => Path::new(path).canonicalize().map_err(|error| format!("{path}: {error}")),
        false => Err(format!("{path} is not an absolute path")),
    };
    list.filter(|it| !it.is_empty()).map(|list| items(list).map(real).collect()).transpose()
}

/// Follows links and `..` first, so that neither leads out of what is allowed.
fn read(path: &Path, allowed: Option<&[PathBuf]>) -> Result<String, String> {
    let real = path.canonicalize().map_err(|error| format!("{}: {error}", path.display()))?;
    if allowed.is_some_and(|allowed| !allowed.iter().any(|it| real.starts_with(it))) {
        return Err(format!("{} is not under the provider's allowed.paths", real.display()));
    }
    properties::read_text(&real)
}

impl Providers<'_> {
    /// What a provider gives is not searched for placeholders.
    fn fill(&mut self, mut text: &str) -> Result<String, String> {
        let mut filled = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            filled.push_str(before);
            let inside = rest.split_once('}');
            let parts = inside.and_then(|(inside, after)| Some((inside.split_once(':')?, after)));
            text = match parts {
                Some(((name, wanted), after)) if self.declared.contains_key(name) => {
                    filled.push_str(properties::trim(&self.look_up(name, wanted)?));
                    after
                }
                _ => {
                    self.check_literal(parts.map(|((name, _), _)| name))?;
                    filled.push_str("${");
                    rest
                }
            };
        }
        Ok(filled + text)
    }

    /// Taken literally, a placeholder would be a password that anyone can read in the file.
    fn check_literal(&self, name: Option<&str>) -> Result<(), String> {
        match USUAL_NAMES.iter().find(|(usual, _)| Some(*usual) == name) {
            Some((name, class)) => Err(format!(
                "its placeholder needs {name} in {CONFIG_PROVIDERS}, and \
                 {CONFIG_PROVIDERS}.{name}.class={PACKAGE}.{class}"
            )),
            None if self.declared.is_empty() => Ok(()),
            None => Err(format!(
                "a placeholder must be ${{NAME:KEY}} or ${{NAME:PATH:KEY}}, \
                 with a NAME from {CONFIG_PROVIDERS}"
            )),
        }
    }

    fn look_up(&mut self, name: &str, wanted: &str) -> Result<String, String> {
        let (path, key) = wanted.split_once(':').unwrap_or(("", wanted));
        let provider = self.declared[name].as_ref();
        match provider.map_err(|why| format!("the provider {name} cannot be used: {why}"))? {
            Provider::Environment(_) if !path.is_empty() => {
                Err(format!("the provider {name} takes no path; write ${{{name}:VARIABLE}}"))
            }
            Provider::Environment(Some(allowed)) if !allowed.is_match(key) => {
                Err(format!("the variable {key} does not match the provider's allowlist.pattern"))
            }
            Provider::Environment(_) => {
                self.variables_read.insert(key.to_owned());
                let given = self.env.iter().rfind(|(name, _)| name == key);
                let value = given.map(|(_, it)| it.clone()).or_else(|| std::env::var(key).ok());
                value.ok_or_else(|| format!("the variable {key} is not set, or is not UTF-8"))
            }
            _ if path.is_empty() => {
                Err(format!("the provider {name} needs a path; write ${{{name}:PATH:KEY}}"))
            }
            Provider::File(allowed) => {
                let mut found = None;
                for property in properties::parse(&read(Path::new(path), allowed.as_deref())?) {
                    let line = property.line;
                    let pair = property.pair.map_err(|why| format!("{path}:{line}: {why}"))?;
                    found = Some(pair).filter(|(own, _)| own == key).or(found);
                }
                found.map(|(_, value)| value).ok_or_else(|| format!("{path} has no key {key}"))
            }
            Provider::Directory(_) if key.contains('/') => {
                Err(format!("{key} is not the name of a file in {path}"))
            }
            Provider::Directory(allowed) => {
                properties::whole_value(&read(&Path::new(path).join(key), allowed.as_deref())?)
                    .map_err(|why| format!("{path}/{key}: {why}"))
            }
        }
    }
}
