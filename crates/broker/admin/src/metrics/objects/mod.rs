//! The metrics of queues, exchanges, connections and channels: a series for each, or their sum.

mod families;

use std::sync::Arc;

use arneb_core::{Counter, Totals};
use arneb_engine::{Connection, VhostHandle};
use foldhash::HashSet;

use super::text::{Labels, Page};
use super::view::View;
use crate::app::App;
use crate::forms::queue_module;
use crate::rates::{self, Traffic};
use families::{
    CHANNEL, CHANNEL_TRAFFIC, CONNECTION, CONNECTION_BYTES, EXCHANGE, EXCHANGE_BINDINGS,
    EXCHANGE_NAMES, Group, QUEUE, QUEUE_CAPACITY, QUEUE_CONSUMERS, QUEUE_HEAD, QUEUE_INFLOW,
    QUEUE_INFO, QUEUE_TRAFFIC, VHOST_STATUS,
};

pub(super) fn write(
    page: &mut Page,
    view: &View,
    app: &App,
    vhosts: &[Arc<VhostHandle>],
    totals: &Totals,
) {
    let vhosts = vhosts.iter().filter(|vhost| view.covers(vhost.name())).collect();
    let mut writer = Writer { page, view, app, vhosts, totals };
    writer.queues();
    writer.exchanges();
    writer.clients();
    writer.topology();
}

struct Writer<'a> {
    page: &'a mut Page,
    view: &'a View,
    app: &'a App,
    vhosts: Vec<&'a Arc<VhostHandle>>,
    totals: &'a Totals,
}

impl Writer<'_> {
    fn is_summing(&self) -> bool {
        *self.view == View::Aggregated
    }

    fn wants<T>(&self, groups: &[Group<T>]) -> bool {
        groups.iter().any(|group| self.view.has(group.0))
    }

    /// A sum needs none, and making them is most of what a series costs
    fn labels(&self, vhost: &VhostHandle, kind: &str, name: &str) -> Labels {
        match self.is_summing() {
            true => Labels::default(),
            false => Labels::new(&[("vhost", vhost.name()), (kind, name)]),
        }
    }

    fn gauges<T>(&mut self, groups: &[Group<T>], rows: &[(Labels, T)]) {
        for (_, families) in groups.iter().filter(|it| self.view.has(it.0)) {
            match self.view {
                View::Aggregated => self.page.sum(families, rows),
                _ => self.page.each(families, rows),
            }
        }
    }

    /// `total` also has what objects counted that are gone, so that it never falls
    fn counters<T>(
        &mut self,
        groups: &[Group<T>],
        total: T,
        rows: impl FnOnce(&Self) -> Vec<(Labels, T)>,
    ) {
        if self.wants(groups) {
            let rows =
                if self.is_summing() { vec![(Labels::default(), total)] } else { rows(self) };
            self.gauges(groups, &rows);
        }
    }

    fn queues(&mut self) {
        let wants_consumers =
            self.view.has("queue_metrics") || self.view.has("queue_consumer_count");
        let wants_gauges = wants_consumers || self.wants(QUEUE);
        if !(wants_gauges || self.wants(QUEUE_TRAFFIC) || self.wants(QUEUE_INFLOW)) {
            return;
        }
        let (window, mut queues, mut kinds) = (self.app.rates.window(), Vec::new(), Vec::new());
        for vhost in &self.vhosts {
            for info in vhost.queues() {
                if wants_gauges && !self.is_summing() {
                    let labels = Labels::new(&[
                        ("vhost", vhost.name()),
                        ("queue", &info.spec.name),
                        ("queue_type", queue_module(info.kind)),
                        ("membership", "leader"),
                    ]);
                    kinds.push((labels, ()));
                }
                let capacity = window.consumer_capacity(&info);
                queues.push((self.labels(vhost, "queue", &info.spec.name), (info, capacity)));
            }
        }
        self.gauges(QUEUE, &queues);
        if self.is_summing() {
            self.page.sum(QUEUE_CONSUMERS, &queues);
            self.page.sum(QUEUE_CAPACITY, &queues);
        } else if wants_gauges {
            self.page.each(QUEUE_INFO, &kinds);
            if wants_consumers {
                self.page.each(QUEUE_CONSUMERS, &queues);
            }
            if self.view.has("queue_metrics") {
                self.page.some(QUEUE_CAPACITY, &queues, |(_, capacity)| capacity.is_some());
                self.page.some(QUEUE_HEAD, &queues, |(info, _)| info.head_timestamp.is_some());
            }
        }

        // As in RabbitMQ, a queue has no counters until a message has come or gone.
        let used = || queues.iter().filter(|(_, (info, _))| info.counters != Default::default());
        self.counters(QUEUE_TRAFFIC, Traffic::of_vhost(self.totals), |_| {
            used().map(|(labels, (info, _))| (labels.clone(), Traffic::of_queue(info))).collect()
        });
        self.counters(QUEUE_INFLOW, self.totals.routed_count, |_| {
            used()
                .map(|(labels, (info, _))| (labels.clone(), info.counters[Counter::Published]))
                .collect()
        });
    }

    fn exchanges(&mut self) {
        let total = [Counter::Published, Counter::Returned, Counter::Dropped];
        self.counters(EXCHANGE, total.map(|it| self.totals.counters[it]), |writer| {
            let mut rows = Vec::new();
            for vhost in &writer.vhosts {
                for it in vhost.exchanges().iter().filter(|it| it.published_count > 0) {
                    let counts = [it.published_count, it.returned_count, it.dropped_count];
                    rows.push((writer.labels(vhost, "exchange", &it.spec.name), counts));
                }
            }
            rows
        });
    }

    fn clients(&mut self) {
        let vhosts: HashSet<_> = self.vhosts.iter().map(|vhost| vhost.name()).collect();
        let mut connections = self.app.engine.connections();
        connections.retain(|it| vhosts.contains(it.vhost.name()));
        let name = |it: &Connection| if self.is_summing() { String::new() } else { it.name() };
        let labelled = Vec::from_iter(
            connections.iter().map(|it| (self.labels(&it.vhost, "connection", &name(it)), it)),
        );
        let wants_channels = self.wants(CHANNEL) || self.wants(CHANNEL_TRAFFIC);
        let channels = rates::channels(if wants_channels { &connections } else { &[] });
        let channels = Vec::from_iter(channels.into_iter().map(|(connection, info)| {
            let name = format!("{} ({})", name(connection), info.number);
            (self.labels(&connection.vhost, "channel", &name), connection, info)
        }));

        let counts = labelled.iter().map(|(labels, it)| (labels.clone(), it.channel_count()));
        self.gauges(CONNECTION, &Vec::from_iter(counts));
        self.counters(CONNECTION_BYTES, self.app.engine.connection_bytes(), |_| {
            labelled
                .into_iter()
                .map(|(labels, it)| (labels, [it.received_bytes(), it.sent_bytes()]))
                .collect()
        });
        self.counters(CHANNEL_TRAFFIC, Traffic::of_vhost(self.totals), |_| {
            channels
                .iter()
                .map(|(labels, it, info)| (labels.clone(), Traffic::of_channel(it, info)))
                .collect()
        });
        let states = channels.into_iter().map(|(labels, connection, info)| {
            let unconfirmed_count = connection.unconfirmed_count(info.number);
            (labels, (info, unconfirmed_count))
        });
        self.gauges(CHANNEL, &Vec::from_iter(states));
    }

    /// These have the same names in every view, so they come last
    fn topology(&mut self) {
        self.page.is_detailed = false;
        if self.view.names("vhost_status") {
            let rows = self.vhosts.iter().map(|it| (Labels::new(&[("vhost", it.name())]), ()));
            self.page.each(VHOST_STATUS, &Vec::from_iter(rows));
        }
        let groups = [("exchange_names", EXCHANGE_NAMES), ("exchange_bindings", EXCHANGE_BINDINGS)];
        for (_, families) in groups.into_iter().filter(|it| self.view.names(it.0)) {
            let mut rows = Vec::new();
            for vhost in &self.vhosts {
                for it in vhost
                    .exchanges()
                    .iter()
                    .filter(|it| !it.spec.internal && !it.spec.name.is_empty())
                {
                    let labels = [
                        ("vhost", &**vhost.name()),
                        ("exchange", &it.spec.name),
                        ("type", &it.spec.kind),
                    ];
                    rows.push((Labels::new(&labels), it.binding_count));
                }
            }
            self.page.each(families, &rows);
        }
    }
}
