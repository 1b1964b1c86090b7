//! What is declared about one setting, and how a value is checked against it.

use std::fmt;

/// What is printed in place of a secret.
const MASK: &str = "[hidden]";

/// The longest string that every version of Kafka's protocol can carry.
const VALUE_BYTES_MAX: usize = i16::MAX as usize;

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Hidden(pub String);

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Kafka's types, numbered as the `ConfigType` of its protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Class = 8,
    Password = 9,
}

impl Kind {
    /// What an integer type can hold.
    pub(crate) const fn limits(self) -> (i64, i64) {
        match self {
            Kind::Short => (i16::MIN as i64, i16::MAX as i64),
            Kind::Int => (i32::MIN as i64, i32::MAX as i64),
            _ => (i64::MIN, i64::MAX),
        }
    }
}

/// Where Kafka lets a broker key be changed while the broker runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    ReadOnly,
    PerBroker,
    ClusterWide,
}

/// What a setting's own name is a key of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Level {
    Broker,
    Topic,
}

/// What this version does with a setting. The text is the reason that the user is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Honoured,
    NoEffect(&'static str),
    /// Ignoring it would drop a protection that was asked for, so only the default is accepted.
    Refused(&'static str),
}

/// A rule beyond type and range. The error says what was expected.
pub(super) type Rule = fn(&str) -> Result<(), &'static str>;

/// One setting. A broker key and the topic key that inherits from it are one setting.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub name: &'static str,
    pub(crate) kind: Kind,
    /// Empty for none. Without a default, a blank value that is accepted leaves the key unset.
    pub default: &'static str,
    /// Kafka's default, where ours is another.
    #[cfg_attr(not(test), allow(dead_code, reason = "it is for the manual"))]
    pub(crate) kafka_default: Option<&'static str>,
    pub(crate) min: i64,
    pub(crate) max: i64,
    /// The allowed values, or list items. Empty allows any.
    pub(crate) choices: &'static [&'static str],
    pub(crate) ignore_case: bool,
    pub(crate) rule: Option<Rule>,
    /// Broker keys that stand in for this one, strongest first.
    pub synonyms: &'static [&'static Setting],
    /// What converts a value to the unit of the key that this one is a synonym of.
    pub(crate) scale: i64,
    pub(crate) level: Level,
    pub topic_key: Option<&'static str>,
    pub(crate) scope: Scope,
    pub(crate) status: Status,
    /// Whether the broker follows changes to it, though no topic inherits it.
    pub(crate) is_live: bool,
    /// Whether text that looks like a slip is left to the code that reads it, which only warns.
    pub(crate) is_lenient: bool,
    /// Whether Kafka refuses a blank value, though the type would hold one.
    pub(crate) is_never_blank: bool,
    pub(crate) help: &'static str,
}

macro_rules! constructors {
    ($($function:ident => $kind:ident),*) => {$(
        pub(super) const fn $function(name: &'static str, default: &'static str) -> Setting {
            Setting::new(name, Kind::$kind, default)
        }
    )*};
}
constructors!(boolean => Boolean, short => Short, int => Int, long => Long, double => Double);
constructors!(string => String, list => List, class => Class);

pub(super) const fn password(name: &'static str) -> Setting {
    Setting::new(name, Kind::Password, "")
}

impl Setting {
    const fn new(name: &'static str, kind: Kind, default: &'static str) -> Setting {
        Setting {
            name,
            kind,
            default,
            kafka_default: None,
            min: kind.limits().0,
            max: kind.limits().1,
            choices: &[],
            ignore_case: false,
            rule: None,
            synonyms: &[],
            scale: 1,
            level: Level::Broker,
            topic_key: None,
            scope: Scope::ReadOnly,
            status: Status::Honoured,
            is_live: false,
            is_lenient: false,
            is_never_blank: false,
            help: "",
        }
    }

    pub(crate) const fn min(self, min: i64) -> Setting {
        Setting { min, ..self }
    }

    pub(crate) const fn range(self, min: i64, max: i64) -> Setting {
        Setting { min, max, ..self }
    }

    pub(crate) const fn of(self, choices: &'static [&'static str]) -> Setting {
        Setting { choices, ..self }
    }

    pub(crate) const fn any_case(self) -> Setting {
        Setting { ignore_case: true, ..self }
    }

    pub(crate) const fn rule(self, rule: Rule) -> Setting {
        Setting { rule: Some(rule), ..self }
    }

    /// Replaces the default, which was Kafka's.
    pub(crate) const fn ours(self, default: &'static str) -> Setting {
        Setting { default, kafka_default: Some(self.default), ..self }
    }

    pub(crate) const fn or(self, synonyms: &'static [&'static Setting]) -> Setting {
        Setting { synonyms, ..self }
    }

    pub(crate) const fn minutes(self) -> Setting {
        Setting { scale: 60_000, ..self }
    }

    pub(crate) const fn hours(self) -> Setting {
        Setting { scale: 3_600_000, ..self }
    }

    /// Names the topic key that overrides this one. Kafka makes all such keys cluster-wide.
    pub(crate) const fn topic(self, key: &'static str) -> Setting {
        Setting { topic_key: Some(key), ..self.cluster_wide() }
    }

    pub(crate) const fn topic_only(self) -> Setting {
        Setting { level: Level::Topic, topic_key: Some(self.name), ..self }
    }

    pub(crate) const fn per_broker(self) -> Setting {
        Setting { scope: Scope::PerBroker, ..self }
    }

    pub(crate) const fn cluster_wide(self) -> Setting {
        Setting { scope: Scope::ClusterWide, ..self }
    }

    pub(crate) const fn live(self) -> Setting {
        Setting { is_live: true, ..self.cluster_wide() }
    }

    pub(crate) const fn lenient(self) -> Setting {
        Setting { is_lenient: true, ..self }
    }

    pub(crate) const fn never_blank(self) -> Setting {
        Setting { is_never_blank: true, ..self }
    }

    pub(crate) const fn help(self, help: &'static str) -> Setting {
        Setting { help, ..self }
    }

    pub(crate) const fn status(self, status: Status) -> Setting {
        Setting { status, ..self }
    }

    /// It and then its synonyms, strongest first.
    pub fn family(&'static self) -> impl Iterator<Item = &'static Setting> {
        std::iter::once(self).chain(self.synonyms.iter().copied())
    }

    /// Converts hours or minutes to milliseconds. Any negative time means "no limit", which is -1.
    pub fn scaled(&self, value: &str) -> String {
        match value.parse::<i64>() {
            Ok(number) if self.scale > 1 => number.saturating_mul(self.scale).max(-1).to_string(),
            _ => value.to_owned(),
        }
    }

    /// Whether it is one of TLS or SASL, which alone can differ between listeners.
    pub(crate) fn is_security(&self) -> bool {
        ["ssl.", "sasl.", "connections.max.reauth."].iter().any(|it| self.name.starts_with(it))
    }

    pub(crate) fn is_sensitive(&self) -> bool {
        self.kind == Kind::Password
    }

    /// Whether Kafka lets it change at run time though we read it once. What topics inherit is live.
    pub(crate) fn is_start_up_only(&self) -> bool {
        let is_live = self.is_live || self.topic_key.is_some();
        self.scope != Scope::ReadOnly && self.status == Status::Honoured && !is_live
    }

    /// The value as it may be printed. Secrets also turn up under harmless keys: in a URL, or
    /// because a stray backslash joined two lines.
    pub(crate) fn shown<'a>(&self, value: &'a str) -> &'a str {
        let lower = value.to_ascii_lowercase();
        let words = ["password", "passphrase", "secret", "jaas", "keystore.key"];
        let joined = lower.contains('=') && words.iter().any(|word| lower.contains(word));
        let in_url = lower.contains("://") && lower.contains('@');
        if !value.is_empty() && (self.is_sensitive() || joined || in_url) { MASK } else { value }
    }

    /// Checks a trimmed value and returns its plain spelling. `key` is the name to blame.
    pub(crate) fn parse(&self, key: &str, value: &str) -> Result<String, String> {
        match (value, self.default) {
            ("", _) if self.refuses_blank() => {
                Err(format!("{key} is blank; give it a value, or leave it out"))
            }
            ("", "") => Ok(String::new()),
            _ => self.parse_given(key, value),
        }
    }

    /// As Kafka does. Keys of our own with no default may be blank.
    fn refuses_blank(&self) -> bool {
        let is_text = matches!(self.kind, Kind::String | Kind::List | Kind::Password);
        let is_optional = self.name.starts_with("tailrace.") && self.default.is_empty();
        self.is_never_blank || !(is_text || is_optional)
    }

    /// Like [`parse`](Self::parse), where an empty value does not unset the key.
    pub(crate) fn parse_given(&self, key: &str, value: &str) -> Result<String, String> {
        self.check(value).map_err(|expected| {
            let shown: String = self.shown(value).chars().take(200).collect();
            let hint = literal_hint(value).map_or(String::new(), |hint| format!(" ({hint})"));
            format!("{key} must be {expected}, not `{shown}`{hint}")
        })
    }

    /// What was expected, if `value` is not that.
    pub(crate) fn unmet_by(&self, value: &str) -> Option<String> {
        self.check(value).err().filter(|_| !value.is_empty())
    }

    fn check(&self, value: &str) -> Result<String, String> {
        match (self.canonical(value), self.rule) {
            (None, _) => Err(self.expected()),
            (Some(plain), Some(rule)) => rule(&plain).map(|()| plain).map_err(str::to_owned),
            (Some(plain), None) => Ok(plain),
        }
    }

    /// Checks a value from a request, which is to be stored, and returns its plain spelling.
    pub(crate) fn parse_live(&self, key: &str, value: &str) -> Result<String, String> {
        if value.len() > VALUE_BYTES_MAX {
            return Err(format!("{key} can be at most {VALUE_BYTES_MAX} bytes long"));
        }
        if self.is_sensitive() || self.shown(value) != value {
            return Err(format!("{key} holds a secret, which would be stored unencrypted"));
        }
        let value = self.parse_given(key, value.trim())?;
        match self.status {
            Status::Refused(reason) if value != self.default => {
                Err(format!("{key} cannot be honoured: {reason}"))
            }
            _ => Ok(value),
        }
    }

    fn canonical(&self, value: &str) -> Option<String> {
        match self.kind {
            Kind::Boolean => value.to_ascii_lowercase().parse().ok().map(|b: bool| b.to_string()),
            Kind::Short | Kind::Int | Kind::Long => {
                let number: i64 = value.parse().ok()?;
                (self.min..=self.max).contains(&number).then(|| number.to_string())
            }
            Kind::Double => {
                let number: f64 = value.parse().ok().filter(|n: &f64| n.is_finite())?;
                // The cast saturates, so an open end of the range admits any number.
                let within = number.floor() as i64 >= self.min && number.ceil() as i64 <= self.max;
                within.then(|| value.to_owned())
            }
            Kind::List => {
                let chosen: Option<Vec<&str>> =
                    items(value).map(|item| self.choose(item)).collect();
                Some(chosen?.join(","))
            }
            Kind::String | Kind::Class | Kind::Password => self.choose(value).map(str::to_owned),
        }
    }

    fn choose<'a>(&self, value: &'a str) -> Option<&'a str> {
        if self.choices.is_empty() {
            return Some(value);
        }
        let same = |choice: &&str| {
            if self.ignore_case { choice.eq_ignore_ascii_case(value) } else { *choice == value }
        };
        self.choices.iter().copied().find(same)
    }

    fn expected(&self) -> String {
        let Setting { min, max, .. } = *self;
        let number = if self.kind == Kind::Double { "a number" } else { "a whole number" };
        match self.kind {
            Kind::Boolean => "true or false".to_owned(),
            Kind::List => format!("a list of {}", self.choices.join(", ")),
            Kind::String | Kind::Class | Kind::Password => {
                format!("one of {}", self.choices.join(", "))
            }
            _ if max < i64::MAX => format!("{number} from {min} to {max}"),
            _ if min > i64::MIN => format!("{number}, at least {min}"),
            _ => number.to_owned(),
        }
    }
}

/// The items of a comma-separated list, trimmed. Empty ones are skipped.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Spots syntax from shells and other formats, which a properties file takes literally.
pub(super) fn literal_hint(value: &str) -> Option<&'static str> {
    if value.starts_with(['"', '\'', '\u{201c}', '\u{2018}']) {
        Some("quotes are part of the value")
    } else if value.contains(" #") || value.contains("\t#") {
        Some("a comment needs a line of its own")
    } else if value.contains("${") {
        Some("placeholders need config.providers, and work only at start-up")
    } else {
        None
    }
}
