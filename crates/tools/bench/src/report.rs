use std::collections::BTreeMap;
use std::fmt;

use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde::Serialize;

/// The figures of one run in which every check held
#[derive(Debug, Serialize)]
pub struct Report {
    /// The scenario's name, or `custom`
    pub scenario: String,
    /// The product and version that the broker announced
    pub server: String,
    /// What `count` counts: messages, deliveries, round trips or agents
    pub unit: &'static str,
    /// The work done in the measured time
    pub count: u64,
    /// The measured time
    pub seconds: f64,
    /// `count` over `seconds`
    pub per_second: f64,
    /// Absent where it would only measure the length of a backlog
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_us: Option<Latency>,
    /// The load generator's own CPU use. Near 1, it is the bottleneck.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bench_cores: Option<f64>,
    /// Present if the broker's process id was given
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker: Option<BrokerUsage>,
    /// Rates that only this scenario has, such as `binds_per_second`
    #[serde(flatten)]
    pub rates: BTreeMap<&'static str, f64>,
}

/// Percentiles in microseconds, to three significant digits
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "the fields are named for their percentiles")]
pub struct Latency {
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

impl Latency {
    pub(crate) fn of(samples: &Histogram<u64>) -> Self {
        let [p50, p90, p99, p999, max] =
            [0.5, 0.9, 0.99, 0.999, 1.0].map(|quantile| samples.value_at_quantile(quantile));
        Self { p50, p90, p99, p999, max }
    }
}

/// What the broker's process spent
#[derive(Debug, Serialize)]
pub struct BrokerUsage {
    /// CPU time over the measured time
    pub cores: f64,
    /// CPU time for a million of the report's unit
    pub cpu_s_per_million: f64,
    /// The largest resident set that was sampled
    pub rss_peak_mib: f64,
    /// The same without mapped files
    pub anon_peak_mib: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scenario, server, unit, seconds, .. } = self;
        let whole = |value: f64| HumanCount(value.round() as u64);
        let (rate, count) = (whole(self.per_second), HumanCount(self.count));
        write!(f, "{scenario} on {server}")?;
        write!(f, "\n  rate     {rate} {unit}/s ({count} in {seconds:.2} s)")?;
        for (name, &rate) in &self.rates {
            write!(f, "\n  {:8} {}/s", name.trim_end_matches("_per_second"), whole(rate))?;
        }
        if let Some(Latency { p50, p90, p99, p999, max }) = self.latency_us {
            let [p50, p90, p99, p999, max] = [p50, p90, p99, p999, max].map(|us| match us {
                ..1000 => format!("{us} µs"),
                _ => format!("{:.2} ms", us as f64 / 1e3),
            });
            write!(f, "\n  latency  p50 {p50}, p90 {p90}, p99 {p99}, p99.9 {p999}, max {max}")?;
        }
        if let Some(BrokerUsage { cores, rss_peak_mib: rss, anon_peak_mib: anon, .. }) = self.broker
        {
            write!(
                f,
                "\n  broker   {cores:.2} cores, peak {rss:.0} MiB ({anon:.0} MiB anonymous)"
            )?;
        }
        if let Some(cores) = self.bench_cores {
            write!(f, "\n  bench    {cores:.2} cores")?;
        }
        Ok(())
    }
}
