//! The observer's counts and histograms: sums for anybody, and each method for who may see it.

use std::fmt::Write;
use std::sync::Arc;

use arneb_broker::Host;
use arneb_observer::{Histogram, Observer, Tally};

use super::text::{Family, Labels, Page};

const SUMS: &[Family<Tally>] = &[
    ("arneb_rpc_calls_total", "RPC calls", |it| it.calls),
    ("arneb_rpc_casts_total", "RPC casts and fanouts", |it| it.casts),
    ("arneb_rpc_errors_total", "Replies that carried an exception", |it| it.errors),
    ("arneb_rpc_timeouts_total", "Calls with no reply by their deadline", |it| it.timeouts),
    ("arneb_rpc_open_calls", "Calls whose caller is waiting", |it| it.open),
];
const METHODS: &[Family<Tally>] = &[
    ("arneb_rpc_method_calls_total", "RPC calls", |it| it.calls),
    ("arneb_rpc_method_casts_total", "RPC casts and fanouts", |it| it.casts),
    ("arneb_rpc_method_errors_total", "Replies that carried an exception", |it| it.errors),
    ("arneb_rpc_method_timeouts_total", "Calls with no reply by their deadline", |it| it.timeouts),
    ("arneb_rpc_method_open_calls", "Calls whose caller is waiting", |it| it.open),
];
const DROPPED: &[Family<u64>] =
    &[("arneb_rpc_observations_dropped_total", "What the observer has missed", |&it| it)];

pub(super) fn write(page: &mut Page, observer: &Observer, visible: &[Arc<Host>]) {
    let totals = observer.totals();
    page.one(SUMS, totals.clone());
    page.one(DROPPED, observer.coverage().dropped);
    write_histograms(page, "arneb_rpc_call_duration_seconds", [(vec![], &totals.histogram)]);

    let scope = visible.iter().filter_map(|host| Some((host.observed_as()?, &**host.name())));
    let methods = observer.methods(&Vec::from_iter(scope), None);
    if methods.is_empty() {
        return;
    }
    let labelled = methods.iter().map(|it| {
        (vec![("vhost", &*it.vhost), ("topic", &it.topic), ("method", &it.method)], &it.tally)
    });
    let rows = labelled.clone().map(|(labels, tally)| (Labels::new(&labels), tally.clone()));
    page.each(METHODS, &Vec::from_iter(rows));
    let called = labelled.filter(|(_, tally)| tally.calls > 0);
    let histograms = called.map(|(labels, tally)| (labels, &tally.histogram));
    write_histograms(page, "arneb_rpc_method_duration_seconds", histograms);
}

fn write_histograms<'a>(
    Page(text): &mut Page,
    name: &str,
    histograms: impl IntoIterator<Item = (Vec<(&'a str, &'a str)>, &'a Histogram)>,
) {
    let seconds = |micros: u64| (micros as f64 / 1e6).to_string();
    let bounds = Histogram::BOUNDS_MICROS.map(seconds);
    _ = writeln!(text, "# TYPE {name} histogram\n# HELP {name} From a call to its reply");
    for (labels, histogram) in histograms {
        let mut count = 0;
        for (bound, more) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(histogram.counts)
        {
            count += more;
            let labels = Labels::new(&[&labels[..], &[("le", bound)]].concat());
            _ = writeln!(text, "{name}_bucket{} {count}", labels.0);
        }
        let labels = if labels.is_empty() { Labels::default() } else { Labels::new(&labels) };
        _ = writeln!(text, "{name}_sum{} {}", labels.0, seconds(histogram.sum_micros));
        _ = writeln!(text, "{name}_count{} {count}", labels.0);
    }
}
