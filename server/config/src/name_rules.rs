//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name.

use regex_lite::Regex;

/// A list of `RULE:PATTERN/REPLACEMENT/[LU]` and `DEFAULT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameRules {
    rules: Vec<Rule>,
    /// Whether a subject that no rule matches is its own name.
    has_default: bool,
}

#[derive(Clone, Debug)]
struct Rule {
    /// Must match all of the subject.
    whole: Regex,
    pattern: Regex,
    /// In the syntax of `regex_lite`.
    replacement: String,
    case: Option<char>,
}

impl PartialEq for Rule {
    fn eq(&self, other: &Rule) -> bool {
        (self.pattern.as_str(), &self.replacement, self.case)
            == (other.pattern.as_str(), &other.replacement, other.case)
    }
}

impl Eq for Rule {}

impl Default for NameRules {
    fn default() -> NameRules {
        NameRules { rules: Vec::new(), has_default: true }
    }
}

impl NameRules {
    pub(super) fn parse(mut text: &str) -> Result<NameRules, String> {
        let mut parsed = NameRules { rules: Vec::new(), has_default: false };
        for number in 1.. {
            let malformed =
                || format!("rule {number} is neither DEFAULT nor RULE:PATTERN/REPLACEMENT/[LU]");
            if let Some(rest) = text.strip_prefix("DEFAULT") {
                (parsed.has_default, text) = (true, rest);
            } else {
                let (pattern, rest) =
                    text.strip_prefix("RULE:").and_then(until_slash).ok_or_else(malformed)?;
                let (replacement, rest) = until_slash(rest).ok_or_else(malformed)?;
                let case = rest.chars().next().filter(|c| matches!(c, 'L' | 'U'));
                text = &rest[usize::from(case.is_some())..];
                let rule = Rule::new(pattern, replacement, case)
                    .map_err(|why| format!("in rule {number}, {why}"))?;
                // Nothing gets past DEFAULT.
                parsed.rules.extend((!parsed.has_default).then_some(rule));
            }
            text = text.trim_start();
            if !text.is_empty() {
                text = text.strip_prefix(',').ok_or_else(malformed)?.trim_start();
            }
            if text.is_empty() {
                break;
            }
        }
        Ok(parsed)
    }

    /// `None` if no rule matches.
    pub fn apply(&self, subject: &str) -> Option<String> {
        let Some(rule) = self.rules.iter().find(|rule| rule.whole.is_match(subject)) else {
            return self.has_default.then(|| subject.to_owned());
        };
        let name = rule.pattern.replace_all(subject, rule.replacement.as_str());
        Some(match rule.case {
            Some('L') => name.to_lowercase(),
            Some(_) => name.to_uppercase(),
            None => name.into_owned(),
        })
    }
}

impl Rule {
    fn new(pattern: &str, java: &str, case: Option<char>) -> Result<Rule, String> {
        let compile = |pattern: &str| Regex::new(pattern).map_err(|error| error.to_string());
        let (pattern, whole) = (compile(pattern)?, compile(&format!("^(?:{pattern})$"))?);
        let (mut replacement, mut chars) = (String::new(), java.chars().peekable());
        let digit = |c: &char| c.to_digit(10).map(|digit| digit as usize);
        while let Some(c) = chars.next() {
            if c != '$' {
                match if c == '\\' { chars.next().unwrap_or(c) } else { c } {
                    '$' => replacement.push_str("$$"),
                    literal => replacement.push(literal),
                }
                continue;
            }
            // As in Java, a group's number takes as many digits as still name a group.
            let mut group = None;
            while let Some(longer) =
                chars.peek().and_then(digit).map(|digit| group.unwrap_or(0) * 10 + digit)
                && longer < pattern.captures_len()
            {
                group = Some(longer);
                chars.next();
            }
            let group = group.ok_or("a $ is not followed by the number of a group")?;
            replacement.push_str(&format!("${{{group}}}"));
        }
        Ok(Rule { whole, pattern, replacement, case })
    }
}

/// Splits at the first slash that no backslash escapes.
fn until_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    text.split_once(|c| {
        let found = c == '/' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        found
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_rule_that_matches_the_whole_subject_names_the_user() {
        let text = r"RULE:^CN=(.*?),OU=Apps.*$/$1/, RULE:CN=(\w+),OU=(\w+)/$1x@$2/U,
                     RULE:^CN=a\/(.*)$/\$$10\//L";
        let rules = NameRules::parse(text).unwrap();
        assert_eq!(rules.apply("CN=Billing,OU=Apps,O=x").unwrap(), "Billing");
        assert_eq!(rules.apply("CN=ann,OU=ops").unwrap(), "ANNX@OPS");
        assert_eq!(rules.apply("CN=a/B").unwrap(), "$b0/");
        assert_eq!(rules.apply("CN=ann,OU=ops,O=x"), None);
        let rules = NameRules::parse("RULE:^a$/b/,DEFAULT,RULE:^c$/d/").unwrap();
        assert_eq!(rules.apply("c").unwrap(), "c");
    }

    #[test]
    fn malformed_rules_are_refused() {
        for text in ["", "DEFAULTS", "RULE:a/b", "RULE:a/b/X", "RULE:(/b/", "RULE:(a)/$2/"] {
            assert!(NameRules::parse(text).is_err(), "{text}");
        }
    }
}
