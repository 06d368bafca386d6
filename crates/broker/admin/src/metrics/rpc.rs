//! The observer's counts and histograms: sums for anybody, and each method for who may see it.

use std::sync::Arc;

use arneb_engine::VhostHandle;
use arneb_observer::{Histogram, Observer, Tally};

use super::text::{Buckets, Family, Labels, Page};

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

pub(super) fn write(page: &mut Page, observer: &Observer, visible: &[Arc<VhostHandle>]) {
    let totals = observer.totals();
    page.one(SUMS, totals.clone());
    page.one(DROPPED, observer.coverage().dropped);
    write_histograms(page, "arneb_rpc_call_duration_seconds", [(vec![], &totals.histogram)]);

    let scope = visible.iter().filter_map(|vhost| Some((vhost.observed_as()?, &**vhost.name())));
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
    page: &mut Page,
    name: &str,
    histograms: impl IntoIterator<Item = (Vec<(&'a str, &'a str)>, &'a Histogram)>,
) {
    let series = histograms.into_iter().map(|(labels, it)| (labels, &it.counts[..], it.sum_micros));
    page.histograms(
        [name, "From a call to its reply"],
        Buckets::of_micros(&Histogram::BOUNDS_MICROS),
        series,
    );
}
