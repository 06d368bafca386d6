//! What a scrape asks for.

use foldhash::HashSet;

/// One for each path
#[derive(Clone, PartialEq, Eq)]
pub(super) enum View {
    /// Everything, summed over the objects
    Aggregated,
    /// Everything, with a series for each object
    PerObject,
    /// Some groups of families, with a series for each object
    Detailed(Filter),
    MemoryBreakdown,
}

/// The query of `/metrics/detailed`. As in RabbitMQ, a name that matches nothing is no error
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Filter {
    /// The query calls each a `family`, though it stands for several of Prometheus's families
    groups: HashSet<String>,
    /// Empty for all
    vhosts: HashSet<String>,
}

impl Filter {
    pub(super) fn new(pairs: Vec<(String, String)>) -> Self {
        let mut filter = Self::default();
        for (key, value) in pairs {
            match &*key {
                "family" => _ = filter.groups.insert(value),
                "vhost" => _ = filter.vhosts.insert(value),
                _ => {}
            }
        }
        filter
    }
}

impl View {
    /// The value of the label `rabbitmq_endpoint`
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Aggregated => "aggregated",
            Self::PerObject => "per-object",
            Self::Detailed(_) => "detailed",
            Self::MemoryBreakdown => "memory-breakdown",
        }
    }

    /// Whether it also has the families that belong to no group
    pub(super) fn is_whole(&self) -> bool {
        matches!(self, Self::Aggregated | Self::PerObject)
    }

    pub(super) fn has(&self, group: &str) -> bool {
        self.is_whole() || self.names(group)
    }

    /// Whether the query asks for this group, which some groups need
    pub(super) fn names(&self, group: &str) -> bool {
        matches!(self, Self::Detailed(filter) if filter.groups.contains(group))
    }

    pub(super) fn covers(&self, vhost: &str) -> bool {
        match self {
            Self::Detailed(Filter { vhosts, .. }) => vhosts.is_empty() || vhosts.contains(vhost),
            _ => true,
        }
    }
}
