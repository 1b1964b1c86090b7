//! Reads as much PromQL as it takes to hold a query's names against a scrape.

use std::collections::BTreeSet;

use tailrace_kit::http::Metrics;

/// Prometheus adds these to every series.
const TARGET_LABELS: [&str; 2] = ["job", "instance"];

/// What in `query`, or in the labels that its legend or summary `shows`, a broker does not serve.
pub fn check(query: &str, shows: &[&str], metrics: &Metrics) -> Result<(), String> {
    let (mut rest, mut function) = (query, "");
    let (mut served, mut grouped) = (BTreeSet::from(TARGET_LABELS), Vec::new());
    while let Some(start) = rest.find(|it: char| is_word(it) || it == '[') {
        if let Some((_, after)) = between(&rest[start..], '[', ']') {
            rest = after;
            continue;
        }
        let word;
        (word, rest) = rest[start..]
            .split_at(rest[start..].find(|it| !is_word(it)).unwrap_or(rest.len() - start));
        match word {
            "by" => {
                let labels;
                (labels, rest) = between(rest.trim_start(), '(', ')').ok_or("a bare `by`")?;
                grouped.extend(labels.split(',').map(str::trim));
            }
            "and" | "or" | "unless" | "Inf" => {}
            _ if word.starts_with(|it: char| it.is_ascii_digit()) => {}
            _ if rest.starts_with('(') || rest.starts_with(" by") => function = word,
            name => {
                let matchers;
                (matchers, rest) = between(rest, '{', '}').unwrap_or(("", rest));
                if name != "up" {
                    served.extend(selector(name, matchers, function, metrics)?);
                }
                function = "";
            }
        }
    }
    if let Some(label) = grouped.iter().chain(shows).find(|it| !served.contains(**it)) {
        return Err(format!("no series has the label {label}"));
    }
    let mut kept = shows.iter().chain(query.contains("histogram_quantile").then_some(&"le"));
    match kept.find(|it| !grouped.is_empty() && !grouped.contains(it)) {
        Some(label) => Err(format!("the label {label} is summed away")),
        None => Ok(()),
    }
}

/// The labels of the series that it names.
fn selector<'a>(
    name: &str,
    matchers: &str,
    function: &str,
    metrics: &'a Metrics,
) -> Result<BTreeSet<&'a str>, String> {
    let mut wanted = Vec::new();
    for matcher in matchers.split(',').map(str::trim).filter(|it| !it.is_empty()) {
        let (label, value) = matcher.split_once('=').ok_or("a bad matcher")?;
        // A value that is left out must exist too.
        let label = label.trim_end_matches('!');
        if !TARGET_LABELS.contains(&label) {
            wanted.push((label, value.trim_matches('"')));
        }
    }
    let series = metrics.matching(name, &wanted);
    if series.is_empty() {
        return Err(format!("there is no {name} with {wanted:?}"));
    }
    let is_gauge = metrics.types.get(name).is_some_and(|it| it == "gauge");
    if is_gauge == ["rate", "increase"].contains(&function) {
        return Err(format!(
            "{name} is under `{function}`, but counters and only they need a rate"
        ));
    }
    let mut labels =
        BTreeSet::from_iter(series.iter().flat_map(|it| it.labels.keys()).map(|it| &**it));
    // The series of all other clients stands in for those that have names.
    if labels.contains("other") {
        labels.extend(["user", "client_id"]);
    }
    Ok(labels)
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn between(text: &str, open: char, close: char) -> Option<(&str, &str)> {
    text.strip_prefix(open)?.split_once(close)
}
