//! The figures of one scrape, and their encoding as OpenMetrics text.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tailrace_runtime::Histogram;

#[derive(Debug, Default)]
pub struct Page(Vec<Family>);

#[derive(Debug)]
pub struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: Vec<(Vec<(&'static str, String)>, Value)>,
}

#[derive(Debug)]
pub enum Value {
    Whole(u64),
    Real(f64),
    /// The sum, and each bucket's upper bound and own count.
    Buckets(f64, Vec<(f64, u64)>),
}

impl From<u64> for Value {
    fn from(value: u64) -> Value {
        Value::Whole(value)
    }
}

impl From<usize> for Value {
    fn from(value: usize) -> Value {
        Value::Whole(value as u64)
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Value {
        Value::Whole(value.into())
    }
}

impl From<std::time::Duration> for Value {
    fn from(value: std::time::Duration) -> Value {
        Value::Real(value.as_secs_f64())
    }
}

impl Value {
    /// Several histograms as one.
    pub fn merged<'a, const BOUNDS: usize>(
        histograms: impl IntoIterator<Item = &'a Histogram<BOUNDS>>,
    ) -> Value {
        let (mut sum, mut buckets) = (0.0, Vec::new());
        for histogram in histograms {
            if buckets.is_empty() {
                let bounds = histogram.bounds_us().iter().map(|&us| us as f64 / 1e6);
                buckets.extend(bounds.chain([f64::INFINITY]).map(|bound| (bound, 0)));
            }
            sum += histogram.sum().as_secs_f64();
            buckets.iter_mut().zip(histogram.counts()).for_each(|(it, count)| it.1 += count);
        }
        Value::Buckets(sum, buckets)
    }
}

impl Page {
    /// The encoder adds `_total` to the name.
    pub fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Counter)
    }

    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Gauge)
    }

    pub fn histogram(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Histogram)
    }

    fn family(&mut self, name: &'static str, help: &'static str, kind: MetricType) -> &mut Family {
        let index = self.0.len();
        self.0.push(Family { name, help, kind, series: Vec::new() });
        &mut self.0[index]
    }

    pub fn encode(self) -> Result<String, fmt::Error> {
        let (mut registry, mut encoded) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        text::encode(&mut encoded, &registry)?;
        Ok(encoded)
    }
}

impl Family {
    /// The encoder escapes backslashes, quotes and line feeds in a label's value.
    pub fn add(&mut self, labels: &[(&'static str, &str)], value: impl Into<Value>) -> &mut Family {
        let labels = labels.iter().map(|&(key, text)| (key, text.to_owned())).collect();
        self.series.push((labels, value.into()));
        self
    }

    /// A series for each value of one label.
    pub fn by<L: ToString, V: Into<Value>>(
        &mut self,
        label: &'static str,
        series: impl IntoIterator<Item = (L, V)>,
    ) {
        for (text, value) in series {
            self.series.push((vec![(label, text.to_string())], value.into()));
        }
    }

    /// The one series of a family with no labels, if its value is known.
    pub fn known(&mut self, value: Option<impl Into<Value>>) {
        self.series.extend(value.map(|value| (Vec::new(), value.into())));
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Family { name, help, kind, series } in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in series {
                let mut one = family.encode_family(labels)?;
                match (value, kind) {
                    (Value::Whole(it), MetricType::Counter) => {
                        one.encode_counter::<NoLabelSet, _, u64>(it, None)
                    }
                    (Value::Real(it), MetricType::Counter) => {
                        one.encode_counter::<NoLabelSet, _, u64>(it, None)
                    }
                    (Value::Whole(it), _) => one.encode_gauge(it),
                    (Value::Real(it), _) => one.encode_gauge(it),
                    (Value::Buckets(sum, buckets), _) => {
                        let count = buckets.iter().map(|(_, count)| count).sum();
                        one.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
                    }
                }?;
            }
        }
        Ok(())
    }
}
