//! Finds the differences that nobody declared, and the declarations that nothing bears out.

use std::collections::{BTreeMap, BTreeSet};

use super::answer::Fields;
use super::intended::Intended;

const ABSENT: &str = "absent";

pub fn faults(kafka: &Fields, ours: &Fields, declared: &[&Intended]) -> Vec<String> {
    let mut unused: BTreeSet<_> =
        declared.iter().flat_map(|each| each.at.iter().map(|&at| (each.name, at))).collect();
    let mut undeclared = BTreeMap::<_, Vec<_>>::new();
    let mut one_sided = BTreeSet::new();
    for path in kafka.keys().chain(ours.keys()).collect::<BTreeSet<_>>() {
        let [theirs, mine] =
            [kafka, ours].map(|side| side.get(path).map_or(ABSENT, String::as_str));
        let mut parents = path.match_indices(['.', '[']).map(|(end, _)| &path[..end]);
        if theirs == mine || parents.any(|parent| one_sided.contains(parent)) {
            continue;
        }
        if [theirs, mine].iter().any(|value| [ABSENT, "None", "Closed"].contains(value)) {
            one_sided.insert(path.as_str());
        }
        let mut intended = false;
        for each in declared.iter().filter(|d| fits(d.kafka, theirs) && fits(d.tailrace, mine)) {
            for &at in each.at.iter().filter(|at| fits(at, path)) {
                unused.remove(&(each.name, at));
                intended = true;
            }
        }
        if !intended {
            let (version, path) = path.split_once(' ').unwrap();
            undeclared.entry((path, theirs, mine)).or_default().push(version);
        }
    }
    let undeclared = undeclared.iter().map(|((path, theirs, mine), versions)| {
        format!("{path}: Kafka {theirs}, Tailrace {mine} ({})", versions.join(" "))
    });
    let unused = unused.iter().map(|(name, at)| format!("{name}: no such difference at {at}"));
    undeclared.chain(unused).collect()
}

/// `*` in `pattern` stands for any text.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
    text.strip_prefix(head).is_some_and(|rest| {
        (0..=rest.len()).any(|skip| rest.get(skip..).is_some_and(|rest| fits(tail, rest)))
    })
}

#[test]
fn only_the_declared_difference_passes() {
    let answer = |code: &str| Fields::from([("v1 ask.error_code".to_owned(), code.to_owned())]);
    let declared =
        Intended { name: "x", script: "", at: &["* ask.error_code"], kafka: "1", tailrace: "2" };
    let count = |ours, declared: &[_]| faults(&answer("1"), &ours, declared).len();
    assert_eq!(count(answer("1"), &[]), 0);
    assert_eq!(count(answer("2"), &[&declared]), 0);
    assert_eq!(count(answer("2"), &[]), 1);
    assert_eq!(count(Fields::new(), &[]), 1);
    assert_eq!(count(answer("1"), &[&declared]), 1);
    assert_eq!(count(answer("3"), &[&declared]), 2);
}
