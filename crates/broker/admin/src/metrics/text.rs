//! Prometheus's text format.

use std::fmt::Write;

/// A family's name, its help, and how to read its value from an object
///
/// As Prometheus's conventions have it, it is a counter if its name ends in `_total`.
pub(super) type Family<T> = (&'static str, &'static str, fn(&T) -> u64);

/// A set of labels, escaped once for all the families that share it
#[derive(Default)]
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
pub(super) struct Page(pub(super) String);

impl Page {
    /// Writes each family, with a sample for each object
    pub(super) fn each<T>(&mut self, families: &[Family<T>], objects: &[(Labels, T)]) {
        for &(name, help, value) in families {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            _ = writeln!(self.0, "# TYPE {name} {kind}\n# HELP {name} {help}");
            for (labels, object) in objects {
                self.0.extend([name, &labels.0, " "]);
                _ = writeln!(self.0, "{}", value(object));
            }
        }
    }

    /// Writes a family of durations. A series has its labels, each bucket's own count, and the sum
    pub(super) fn histograms<'a>(
        &mut self,
        [name, help]: [&str; 2],
        bounds_micros: &[u64],
        series: impl IntoIterator<Item = (Vec<(&'a str, &'a str)>, &'a [u64], u64)>,
    ) {
        let (text, seconds) = (&mut self.0, |micros: u64| (micros as f64 / 1e6).to_string());
        let bounds = Vec::from_iter(bounds_micros.iter().copied().map(seconds));
        _ = writeln!(text, "# TYPE {name} histogram\n# HELP {name} {help}");
        for (labels, counts, sum_micros) in series {
            let mut count = 0;
            for (bound, more) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(counts) {
                count += more;
                let labels = Labels::new(&[&labels[..], &[("le", bound)]].concat());
                _ = writeln!(text, "{name}_bucket{} {count}", labels.0);
            }
            let labels = if labels.is_empty() { Labels::default() } else { Labels::new(&labels) };
            _ = writeln!(text, "{name}_sum{} {}", labels.0, seconds(sum_micros));
            _ = writeln!(text, "{name}_count{} {count}", labels.0);
        }
    }

    /// Writes each family, with one sample that has no label
    pub(super) fn one<T>(&mut self, families: &[Family<T>], object: T) {
        self.each(families, &[(Labels::default(), object)]);
    }
}
