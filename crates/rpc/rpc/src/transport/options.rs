//! The `[oslo_messaging_rabbit]` options, which a URL's query sets.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use arneb_amqp_client::Mechanism;
use arneb_net::TlsVersion;
use arneb_oslo::Compression;

/// Each field has the name and the default of oslo.messaging's option, less any prefix
#[derive(Debug)]
pub(super) struct Options {
    pub(super) durable_queues: bool,
    pub(super) auto_delete: bool,
    pub(super) ha_queues: bool,
    pub(super) quorum_queue: bool,
    pub(super) transient_quorum_queue: bool,
    pub(super) stream_fanout: bool,
    pub(super) quorum_delivery_limit: i64,
    pub(super) quorum_max_memory_length: u32,
    pub(super) quorum_max_memory_bytes: u32,
    pub(super) transient_queues_ttl: u32,
    pub(super) qos_prefetch_count: u16,
    pub(super) enable_cancel_on_failover: bool,
    pub(super) use_queue_manager: bool,
    pub(super) hostname: String,
    pub(super) processname: String,

    pub(super) compression: Option<Compression>,
    pub(super) direct_mandatory_flag: bool,
    pub(super) missing_consumer_retry_timeout: Duration,

    pub(super) login_method: Mechanism,
    pub(super) heartbeat_timeout_threshold: u16,
    pub(super) heartbeat_rate: u8,
    pub(super) failover_shuffle: bool,
    pub(super) reconnect_delay: Duration,
    pub(super) reconnect_splay: Duration,
    pub(super) retry_interval: Duration,
    pub(super) retry_backoff: Duration,
    pub(super) interval_max: Duration,

    pub(super) ssl: bool,
    pub(super) ssl_ca_file: Option<PathBuf>,
    pub(super) ssl_cert_file: Option<PathBuf>,
    pub(super) ssl_key_file: Option<PathBuf>,
    pub(super) tls_minimum_version: TlsVersion,
    pub(super) tls_maximum_version: TlsVersion,

    /// This library's own: whether to stay awake for a delivery while they follow each other closely
    pub(super) busy_poll: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            durable_queues: false,
            auto_delete: false,
            ha_queues: false,
            quorum_queue: false,
            transient_quorum_queue: false,
            stream_fanout: false,
            quorum_delivery_limit: 0,
            quorum_max_memory_length: 0,
            quorum_max_memory_bytes: 0,
            transient_queues_ttl: 1800,
            qos_prefetch_count: 0,
            enable_cancel_on_failover: false,
            use_queue_manager: false,
            hostname: crate::host_name(),
            processname: program_name(),
            compression: None,
            direct_mandatory_flag: true,
            missing_consumer_retry_timeout: Duration::from_secs(60),
            login_method: Mechanism::AmqPlain,
            heartbeat_timeout_threshold: 60,
            heartbeat_rate: 3,
            failover_shuffle: false,
            reconnect_delay: Duration::from_secs(1),
            reconnect_splay: Duration::ZERO,
            retry_interval: Duration::from_secs(1),
            retry_backoff: Duration::from_secs(2),
            interval_max: Duration::from_secs(30),
            ssl: false,
            ssl_ca_file: None,
            ssl_cert_file: None,
            ssl_key_file: None,
            tls_minimum_version: TlsVersion::V1_2,
            tls_maximum_version: TlsVersion::V1_3,
            busy_poll: true,
        }
    }
}

impl Options {
    /// Sets one option; the error completes a sentence that starts with the option's name
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        const TLS_VERSIONS: &[(&str, TlsVersion)] =
            &[("1.2", TlsVersion::V1_2), ("1.3", TlsVersion::V1_3)];
        match name {
            "amqp_durable_queues" => self.durable_queues = flag(value)?,
            "amqp_auto_delete" => self.auto_delete = flag(value)?,
            "rabbit_ha_queues" => self.ha_queues = flag(value)?,
            "rabbit_quorum_queue" => self.quorum_queue = flag(value)?,
            "rabbit_transient_quorum_queue" => self.transient_quorum_queue = flag(value)?,
            "rabbit_stream_fanout" => self.stream_fanout = flag(value)?,
            "rabbit_quorum_delivery_limit" => {
                self.quorum_delivery_limit = number(value, -1, u32::MAX.into())?
            }
            "rabbit_quorum_max_memory_length" => {
                self.quorum_max_memory_length = number(value, 0, u32::MAX)?
            }
            "rabbit_quorum_max_memory_bytes" => {
                self.quorum_max_memory_bytes = number(value, 0, u32::MAX)?
            }
            "rabbit_transient_queues_ttl" => {
                self.transient_queues_ttl = number(value, 0, u32::MAX)?
            }
            "rabbit_qos_prefetch_count" => self.qos_prefetch_count = number(value, 0, u16::MAX)?,
            "enable_cancel_on_failover" => self.enable_cancel_on_failover = flag(value)?,
            "use_queue_manager" => self.use_queue_manager = flag(value)?,
            "hostname" => self.hostname = value.into(),
            "processname" => self.processname = value.into(),
            "kombu_compression" => {
                use Compression::{Bzip2, Gzip};
                let known = [("gzip", Gzip), ("zlib", Gzip), ("bzip2", Bzip2), ("bzip", Bzip2)];
                self.compression = Some(one_of(value, &known)?);
            }
            "direct_mandatory_flag" => self.direct_mandatory_flag = flag(value)?,
            "kombu_missing_consumer_retry_timeout" => {
                self.missing_consumer_retry_timeout = seconds(value, 0.0)?;
            }
            "rabbit_login_method" => {
                self.login_method = one_of(value, &Mechanism::ALL.map(|it| (it.name(), it)))?;
            }
            "heartbeat_timeout_threshold" => {
                self.heartbeat_timeout_threshold = number(value, 0, u16::MAX)?
            }
            "heartbeat_rate" => self.heartbeat_rate = number(value, 1, u8::MAX)?,
            "kombu_failover_strategy" => {
                self.failover_shuffle =
                    one_of(value, &[("round-robin", false), ("shuffle", true)])?;
            }
            "kombu_reconnect_delay" => self.reconnect_delay = seconds(value, 0.0)?,
            "kombu_reconnect_splay" => self.reconnect_splay = seconds(value, 0.0)?,
            "rabbit_retry_interval" => self.retry_interval = seconds(value, 0.01)?,
            "rabbit_retry_backoff" => self.retry_backoff = seconds(value, 0.0)?,
            "rabbit_interval_max" => self.interval_max = seconds(value, 0.01)?,
            "ssl" => self.ssl = flag(value)?,
            "ssl_ca_file" => self.ssl_ca_file = Some(value.into()),
            "ssl_cert_file" => self.ssl_cert_file = Some(value.into()),
            "ssl_key_file" => self.ssl_key_file = Some(value.into()),
            "tls_minimum_version" => self.tls_minimum_version = one_of(value, TLS_VERSIONS)?,
            "tls_maximum_version" => self.tls_maximum_version = one_of(value, TLS_VERSIONS)?,
            "busy_poll" => self.busy_poll = flag(value)?,
            "ssl_enforce_hostname_verification" if flag(value)? => {}
            "ssl_enforce_hostname_verification" => return Err("can't be turned off".into()),
            "ssl_enforce_fips_mode" if !flag(value)? => {}
            "ssl_enforce_fips_mode" => {
                return Err("is not supported: the TLS library is not certified".into());
            }
            "ssl_version" => return Err("is not supported: use tls_minimum_version".into()),
            "rpc_conn_pool_size" | "conn_pool_min_size" | "conn_pool_ttl" => {
                return Err("is not supported: a transport has two connections and no pool".into());
            }
            _ => return Err("is unknown".into()),
        }
        Ok(())
    }

    /// Refuses options that contradict each other
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let has_tls_files =
            [&self.ssl_ca_file, &self.ssl_cert_file, &self.ssl_key_file].map(Option::is_some);
        if has_tls_files.contains(&true) && !self.ssl {
            Err("ssl_ca_file, ssl_cert_file and ssl_key_file need ssl=true")
        } else if self.ssl_key_file.is_some() && self.ssl_cert_file.is_none() {
            Err("ssl_key_file needs ssl_cert_file")
        } else if self.tls_minimum_version > self.tls_maximum_version {
            Err("tls_minimum_version is above tls_maximum_version")
        } else if self.stream_fanout && !self.transient_quorum_queue {
            Err("rabbit_stream_fanout needs rabbit_transient_quorum_queue")
        } else if self.ha_queues && (self.quorum_queue || self.transient_quorum_queue) {
            Err("quorum queues can't have rabbit_ha_queues")
        } else if self.auto_delete && self.quorum_queue {
            Err("quorum queues can't have amqp_auto_delete")
        } else {
            Ok(())
        }
    }

    /// Returns the pause after `failures` failed attempts in a row, with jitter
    pub(super) fn backoff(&self, failures: u32) -> Duration {
        let growth = self.retry_backoff.saturating_mul(failures.saturating_sub(1));
        let pause = self.retry_interval.saturating_add(growth).min(self.interval_max);
        pause.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

fn program_name() -> String {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Reads a boolean as oslo.config does
fn flag(value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("must be true or false".into()),
    }
}

fn number<T: FromStr + PartialOrd + std::fmt::Display>(
    value: &str,
    min: T,
    max: T,
) -> Result<T, String> {
    let within = value.parse().ok().filter(|number| min <= *number && *number <= max);
    within.ok_or_else(|| format!("must be a number from {min} to {max}"))
}

fn seconds(value: &str, min: f64) -> Result<Duration, String> {
    number(value, min, 86_400.0).map(Duration::from_secs_f64)
}

fn one_of<T: Copy>(value: &str, known: &[(&str, T)]) -> Result<T, String> {
    known.iter().find(|(name, _)| *name == value).map(|(_, it)| *it).ok_or_else(|| {
        let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
        format!("must be {}", names.join(" or "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_grows_as_in_oslo_and_differs_between_processes() {
        let options = Options::default();
        for (failures, seconds) in [(1, 1.0), (2, 3.0), (3, 5.0), (u32::MAX, 30.0)] {
            let pauses = [(); 8].map(|()| options.backoff(failures).as_secs_f64());
            assert!(
                pauses.iter().all(|pause| (seconds / 2.0..=seconds).contains(pause)),
                "{pauses:?}"
            );
            assert!(pauses.iter().any(|pause| *pause != pauses[0]));
        }
    }
}
