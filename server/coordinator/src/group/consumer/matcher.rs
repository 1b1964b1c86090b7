//! [`Matcher`]: finds the topics that a member's regular expression stands for, off the runners.
//!
//! The syntax is RE2's, as in Kafka, and an expression must match a whole name. Names are ASCII, so no
//! tables of Unicode are built in.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{CoordinatorLoadInProgress, InvalidRegularExpression};
use regex::bytes::{Regex, RegexBuilder};
use tailrace_metadata::{Image, Refusal};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::model::{Matches, Unmatched};
use crate::codec::Text;

/// Matching takes time in proportion to this, and to the length of the names.
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// How long a matching may wait for its turn, and how long it may then take.
const PATIENCE: Duration = Duration::from_secs(5);

const THREADS: usize = 2;

/// Whether a member may describe a topic.
pub type MayDescribe = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// A broker has one.
pub struct Matcher {
    slots: Arc<Semaphore>,
}

impl Default for Matcher {
    fn default() -> Matcher {
        Matcher { slots: Arc::new(Semaphore::new(THREADS)) }
    }
}

impl Matcher {
    pub(in crate::group) async fn run(
        &self,
        unmatched: &Unmatched,
        may_describe: MayDescribe,
    ) -> Result<Matches, Refusal> {
        let busy =
            || Refusal::new(CoordinatorLoadInProgress, "Other expressions are being matched.");
        let slot =
            timeout(PATIENCE, self.slots.clone().acquire_owned()).await.map_err(|_| busy())?;
        let (pattern, image) = (unmatched.pattern.clone(), unmatched.image.clone());
        let topics = spawn_blocking(move || {
            let _slot = slot;
            matching_topics(&pattern, &image, &*may_describe)
        });
        Ok(Matches {
            topics: Arc::new(topics.await.map_err(|_| busy())??),
            version: unmatched.image.version() as i64,
            matched_at_ms: unmatched.wall_ms,
        })
    }
}

fn matching_topics(
    pattern: &str,
    image: &Image,
    may_describe: &dyn Fn(&str) -> bool,
) -> Result<BTreeSet<Text>, Refusal> {
    let refuse = |why: &str| {
        let message = format!("The regular expression `{pattern:.255}` cannot be used: {why}");
        Refusal::new(InvalidRegularExpression, message)
    };
    // The error draws the whole expression before its last line says what is wrong.
    let regex =
        compile(pattern).map_err(|it| refuse(it.to_string().lines().last().unwrap_or("")))?;
    let (started, mut topics) = (Instant::now(), BTreeSet::new());
    for topic in image.topics() {
        if regex.is_match(topic.name.as_bytes()) && may_describe(&topic.name) {
            topics.insert(topic.name.as_str().into());
        }
        if started.elapsed() > PATIENCE {
            return Err(refuse(&format!("matching it takes longer than {PATIENCE:?}")));
        }
    }
    Ok(topics)
}

fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    let build =
        |text: &str| RegexBuilder::new(text).unicode(false).size_limit(MAX_COMPILED_BYTES).build();
    let pattern = unquote(pattern);
    // Alone first, or one such as `a)|(b` would pass inside the brackets.
    build(&pattern)?;
    build(&format!("^(?:{pattern})$"))
}

/// Spells out each `\Q...\E`, which RE2 has and the regex crate lacks. Java's `Pattern.quote` makes them.
fn unquote(mut rest: &str) -> String {
    let mut plain = String::new();
    while let Some((before, escaped)) = rest.split_once('\\') {
        plain += before;
        if let Some(quoted) = escaped.strip_prefix('Q') {
            let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            plain += &regex::escape(literal);
            rest = after;
        } else {
            let (character, after) = escaped.split_at(escaped.ceil_char_boundary(1));
            plain.extend(["\\", character]);
            rest = after;
        }
    }
    plain + rest
}

#[cfg(test)]
mod tests {
    use super::compile;

    #[test]
    fn expression_matches_whole_names_as_re2_reads_it() {
        for (pattern, name, is_match) in [
            ("orders", "orders-eu", false),
            ("a|orders.*", "orders-eu", true),
            ("a|b", "ab", false),
            (r"(?i)ORDERS-\w+", "orders-eu", true),
            (r"\Qa.b\E\d", "a.b7", true),
            (r"\Qa.b\E\d", "axb7", false),
            (r"x\Q.", "x.", true),
            (r"a\\Q|b", "b", true),
        ] {
            assert_eq!(compile(pattern).unwrap().is_match(name.as_bytes()), is_match, "{pattern}");
        }
    }

    #[test]
    fn unsound_or_huge_expression_is_refused() {
        for pattern in ["(", "a)|(b", "a\\", "(?=a)", r"(a)\1", "((a{1000}){1000}){1000}"] {
            assert!(compile(pattern).is_err(), "{pattern}");
        }
    }
}
