//! Asks a broker's HTTP listener, and reads its metrics more strictly than Prometheus would.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use crate::wait::PATIENCE;

/// The setting that makes a broker serve HTTP on a free port.
pub const LISTENER: (&str, &str) = ("tailrace.http.listener", "127.0.0.1:0");

/// The status and the body.
pub fn get(address: SocketAddr, path: &str) -> (u16, String) {
    get_as(address, &address.to_string(), path)
}

/// The same, with this `Host`.
pub fn get_as(address: SocketAddr, host: &str, path: &str) -> (u16, String) {
    let config = ureq::Agent::config_builder()
        .timeout_global(Some(PATIENCE))
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None);
    let request = config.build().new_agent().get(format!("http://{address}{path}"));
    let (head, body) = request.header("host", host).call().unwrap().into_parts();
    let text = std::io::read_to_string(body.into_reader()).unwrap();
    assert_eq!(head.headers["content-length"], text.len().to_string());
    (head.status.as_u16(), text)
}

/// One line of figures.
#[derive(Debug)]
pub struct Sample {
    /// With its suffix, such as `_total`.
    pub name: String,
    /// Unescaped.
    pub labels: BTreeMap<String, String>,
    /// Not negative, and finite unless it is the time until something that never happens.
    pub value: f64,
}

/// One scrape.
#[derive(Debug, Default)]
pub struct Metrics {
    /// The type of each family, by its name without a suffix.
    pub types: BTreeMap<String, String>,
    /// In the order served.
    pub samples: Vec<Sample>,
}

impl Metrics {
    /// Panics unless the page is well formed.
    pub fn scrape(address: SocketAddr) -> Metrics {
        let (status, text) = get(address, "/metrics");
        assert_eq!(status, 200, "{text}");
        assert!(!text.contains(|it: char| it.is_control() && it != '\n'), "{text:?}");
        let (mut metrics, mut family, mut seen) = (Metrics::default(), ("", ""), BTreeSet::new());
        for line in text.strip_suffix("\n# EOF\n").expect("an end marker").split('\n') {
            if let Some(help) = line.strip_prefix("# HELP ") {
                family = (help.split_once(' ').expect(line).0, "");
            } else if let Some(kind) = line.strip_prefix("# TYPE ") {
                family.1 = kind.strip_prefix(family.0).expect(line).trim_start();
                assert_eq!(metrics.types.insert(family.0.into(), family.1.into()), None, "{line}");
            } else {
                let sample = parse_sample(line).unwrap_or_else(|| panic!("malformed: {line}"));
                let suffix = sample.name.strip_prefix(family.0).expect(line);
                let is_of_family = matches!(
                    (family.1, suffix),
                    ("gauge", "")
                        | ("counter", "_total")
                        | ("histogram", "_bucket" | "_sum" | "_count")
                );
                assert!(is_of_family, "{line} is under {family:?}");
                assert!(seen.insert((sample.name.clone(), sample.labels.clone())), "twice: {line}");
                metrics.samples.push(sample);
            }
        }
        metrics.check_histograms();
        metrics
    }

    /// The samples of this name that have at least these labels.
    pub fn matching(&self, name: &str, labels: &[(&str, &str)]) -> Vec<&Sample> {
        let has = |it: &Sample, key, value| it.labels.get(key).is_some_and(|found| found == value);
        let named = self.samples.iter().filter(|it| it.name == name);
        named.filter(|it| labels.iter().all(|&(key, value)| has(it, key, value))).collect()
    }

    /// Their sum, if there are any.
    pub fn find(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        self.matching(name, labels).iter().map(|it| it.value).reduce(|a, b| a + b)
    }

    /// Their sum. There must be some.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.find(name, labels).unwrap_or_else(|| panic!("there is no {name} with {labels:?}"))
    }

    fn check_histograms(&self) {
        for count in &self.samples {
            let Some(family) = count.name.strip_suffix("_count") else { continue };
            let labels = Vec::from_iter(count.labels.iter().map(|(key, it)| (&**key, &**it)));
            let buckets = self.matching(&format!("{family}_bucket"), &labels);
            let point = |it: &&Sample| (it.labels["le"].parse::<f64>().unwrap(), it.value);
            let points = Vec::from_iter(buckets.iter().map(point));
            assert!(points.is_sorted_by(|a, b| a.0 < b.0 && a.1 <= b.1), "{buckets:?}");
            assert_eq!(points.last(), Some(&(f64::INFINITY, count.value)), "{count:?}");
        }
    }
}

fn parse_sample(line: &str) -> Option<Sample> {
    let (name, mut rest) = split_name(line)?;
    let mut labels = BTreeMap::new();
    while let Some(pair) = rest.strip_prefix(if labels.is_empty() { '{' } else { ',' }) {
        let (key, quoted) = split_name(pair)?;
        let (mut characters, mut value) = (quoted.strip_prefix("=\"")?.chars(), String::new());
        loop {
            value.push(match characters.next()? {
                '"' => break,
                '\\' => match characters.next()? {
                    'n' => '\n',
                    escaped @ ('\\' | '"') => escaped,
                    _ => return None,
                },
                plain => plain,
            });
        }
        labels.insert(key.to_owned(), value).is_none().then_some(())?;
        rest = characters.as_str();
    }
    let value: f64 = rest.strip_prefix(if labels.is_empty() { " " } else { "} " })?.parse().ok()?;
    let is_never = value == f64::INFINITY && name.ends_with("_in_seconds");
    (is_never || value.is_finite() && value >= 0.0).then(|| Sample {
        name: name.to_owned(),
        labels,
        value,
    })
}

fn split_name(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|it: char| !it.is_ascii_lowercase() && it != '_')?;
    (end > 0).then(|| text.split_at(end))
}
