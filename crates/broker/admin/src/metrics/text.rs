//! Prometheus's text format.

use std::fmt::{Display, Write};
use std::iter::Sum;

/// A family's name, its help, and how to read its value from an object
///
/// As Prometheus's conventions have it, it is a counter if its name ends in `_total`.
pub(super) type Family<T, V = u64> = (&'static str, &'static str, fn(&T) -> V);

/// A set of labels, escaped once for all the families that share it
#[derive(Clone, Default)]
pub(super) struct Labels(pub(super) String);

impl Labels {
    pub(super) fn new(labels: &[(&str, &str)]) -> Self {
        let mut text = String::new();
        for (name, value) in labels {
            text.extend([if text.is_empty() { "{" } else { "," }, name, "=\""]);
            for character in value.chars() {
                match character {
                    '\\' | '"' => text.extend(['\\', character]),
                    '\n' => text.push_str("\\n"),
                    _ => text.push(character),
                }
            }
            text.push('"');
        }
        Self(text + "}")
    }
}

#[derive(Default)]
pub(super) struct Page {
    pub(super) text: String,
    /// While it is set, `rabbitmq_` in a family's name is written as `rabbitmq_detailed_`
    pub(super) is_detailed: bool,
}

/// The bounds of a histogram's buckets, and how many of their unit make one of Prometheus's
pub(super) struct Buckets<'a> {
    pub(super) bounds: &'a [u64],
    pub(super) scale: f64,
}

impl<'a> Buckets<'a> {
    pub(super) fn of_micros(bounds: &'a [u64]) -> Self {
        Self { bounds, scale: 1e6 }
    }
}

impl Page {
    /// Writes each family, with a sample for each object
    pub(super) fn each<T, V: Display>(
        &mut self,
        families: &[Family<T, V>],
        objects: &[(Labels, T)],
    ) {
        self.some(families, objects, |_| true);
    }

    /// Writes each family, with a sample for each object that `has_samples`
    pub(super) fn some<T, V: Display>(
        &mut self,
        families: &[Family<T, V>],
        objects: &[(Labels, T)],
        has_samples: impl Fn(&T) -> bool,
    ) {
        for &(name, help, value) in families {
            let name = match self.is_detailed {
                true => &name.replacen("rabbitmq_", "rabbitmq_detailed_", 1),
                false => name,
            };
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            _ = writeln!(self.text, "# TYPE {name} {kind}\n# HELP {name} {help}");
            for (labels, object) in objects.iter().filter(|it| has_samples(&it.1)) {
                self.text.extend([name, &labels.0, " "]);
                _ = writeln!(self.text, "{}", value(object));
            }
        }
    }

    /// Writes each family, with one sample: the sum over the objects
    pub(super) fn sum<T, V: Display + Sum + Copy>(
        &mut self,
        families: &[Family<T, V>],
        objects: &[(Labels, T)],
    ) {
        for &(name, help, value) in families {
            let sum: V = objects.iter().map(|it| value(&it.1)).sum();
            self.one(&[(name, help, |&sum: &V| sum)], sum);
        }
    }

    /// Writes a family of histograms. A series has its labels, each bucket's own count, and the sum
    pub(super) fn histograms<'a>(
        &mut self,
        [name, help]: [&str; 2],
        Buckets { bounds, scale }: Buckets<'_>,
        series: impl IntoIterator<Item = (Vec<(&'a str, &'a str)>, &'a [u64], u64)>,
    ) {
        let (text, scaled) = (&mut self.text, |number: u64| (number as f64 / scale).to_string());
        let bounds = Vec::from_iter(bounds.iter().copied().map(scaled));
        _ = writeln!(text, "# TYPE {name} histogram\n# HELP {name} {help}");
        for (labels, counts, sum) in series {
            let mut count = 0;
            for (bound, more) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(counts) {
                count += more;
                let labels = Labels::new(&[&labels[..], &[("le", bound)]].concat());
                _ = writeln!(text, "{name}_bucket{} {count}", labels.0);
            }
            let labels = if labels.is_empty() { Labels::default() } else { Labels::new(&labels) };
            _ = writeln!(text, "{name}_sum{} {}", labels.0, scaled(sum));
            _ = writeln!(text, "{name}_count{} {count}", labels.0);
        }
    }

    /// Writes each family, with one sample that has no label
    pub(super) fn one<T, V: Display>(&mut self, families: &[Family<T, V>], object: T) {
        self.each(families, &[(Labels::default(), object)]);
    }
}
