//! Limits, timeouts, and the defaults of queues.

use super::{Mapper, Result, as_is};
use crate::conf::Entry;

/// The ends of the settings' ranges. RabbitMQ's "no limit" and all that is beyond become these
const FRAME_BYTES_MAX: u64 = 1 << 20;
const HANDSHAKE_MS_MAX: u64 = 600_000;
/// Ten years of 365 days, beyond which there is no timeout
const CONSUMER_TIMEOUT_MS_MAX: u64 = 3650 * 86_400_000;

const MEMORY_BYTES_MIN: u64 = 8 << 20;
/// RabbitMQ's default for `vm_memory_high_watermark.relative`
const MEMORY_SHARE: f64 = 0.6;

impl Mapper<'_> {
    pub(super) fn limits(&mut self, memory_bytes: u64) -> Result {
        self.map("heartbeat", "heartbeat", Entry::integer)?;
        self.map("max_message_size", "max_message_size", Entry::integer)?;
        self.map("channel_max", "channel_max", |it| Ok(at_most(it.integer()?, u16::MAX.into())))?;
        self.map("frame_max", "frame_max", |it| Ok(at_most(it.binary_size()?, FRAME_BYTES_MAX)))?;
        self.map("handshake_timeout", "handshake_timeout", handshake_time)?;
        self.map("ssl_handshake_timeout", "tls_handshake_timeout", handshake_time)?;
        self.map("consumer_timeout", "consumer_timeout", |it| {
            let ms = if it.is("false") { None } else { it.limit()? };
            let ms = ms.filter(|&ms| ms <= CONSUMER_TIMEOUT_MS_MAX);
            Ok(ms.map_or("none".into(), |ms| format!("{ms}ms")))
        })?;
        self.map("channel_max_per_node", "node_channel_max", count_or_none)?;
        // The second counts each listener's sockets. Where both are given, the lower one is felt.
        let limits = ["connection_max", "ranch_connection_max"].map(|key| self.conf.take(key));
        let mut lowest = None;
        for entry in limits.iter().flatten() {
            let limit = entry.limit()?.map(|limit| (limit, entry));
            lowest = [lowest, limit].into_iter().flatten().min_by_key(|&(limit, _)| limit);
        }
        if let Some((limit, entry)) = lowest {
            self.give("node_connection_max", entry, limit);
        }
        self.map("default_queue_type", "default_queue_type", |it| {
            Ok(as_is(it)?.trim_start_matches("rabbit_").trim_end_matches("_queue").to_owned())
        })?;
        let relaxed = "quorum_queue.property_equivalence.relaxed_checks_on_redeclaration";
        self.map(relaxed, "relaxed_redeclaration", Entry::boolean)?;
        self.memory_and_disk(memory_bytes)
    }

    fn memory_and_disk(&mut self, machine_bytes: u64) -> Result {
        let total = self.conf.take("total_memory_available_override_value");
        let total_bytes = total.as_ref().map_or(Ok(machine_bytes), Entry::size)?;
        let of_total = |share: f64| (total_bytes as f64 * share) as u64;
        let overridden = total.map(|entry| (entry, of_total(MEMORY_SHARE)));
        let memory = self.size_or_share("vm_memory_high_watermark", |it| of_total(it.min(1.0)))?;
        if let Some((entry, bytes)) = memory.or(overridden) {
            if bytes < MEMORY_BYTES_MIN {
                return Err(entry.error("this leaves under 8 MiB, the least that Arneb works with"));
            }
            self.give("memory_limit", &entry, bytes.min(total_bytes));
        }
        if let Some((entry, bytes)) = self.size_or_share("disk_free_limit", of_total)? {
            self.give("disk_free_limit", &entry, bytes);
        }
        Ok(())
    }

    /// The absolute one wins, as in RabbitMQ
    fn size_or_share(
        &mut self,
        key: &str,
        of_total: impl Fn(f64) -> u64,
    ) -> Result<Option<(Entry, u64)>> {
        let [absolute, relative] =
            ["absolute", "relative"].map(|kind| self.conf.take(&format!("{key}.{kind}")));
        let share = relative.as_ref().map(Entry::fraction).transpose()?;
        let Some(absolute) = absolute else { return Ok(relative.zip(share.map(of_total))) };
        if let Some(relative) = relative {
            self.pass_over(&relative, "the absolute limit wins");
        }
        absolute.size().map(|bytes| Some((absolute, bytes)))
    }
}

/// Where 0 is no limit
fn at_most(value: u64, max: u64) -> u64 {
    if value == 0 { max } else { value.min(max) }
}

fn handshake_time(entry: &Entry) -> Result<String> {
    Ok(format!("{}ms", entry.limit()?.map_or(HANDSHAKE_MS_MAX, |ms| ms.min(HANDSHAKE_MS_MAX))))
}

fn count_or_none(entry: &Entry) -> Result<String> {
    Ok(entry.limit()?.map_or("none".into(), |count| count.to_string()))
}
