//! What the broker and this process spend during a measurement, as Linux's `/proc` tells it.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io, process};

use crate::{BrokerUsage, Error};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Meter {
    started: Instant,
    own_cpu_s: Option<f64>,
    broker: Option<Watch>,
}

pub(crate) struct Reading {
    pub(crate) seconds: f64,
    pub(crate) own_cores: Option<f64>,
    pub(crate) broker: Option<BrokerUsage>,
}

impl Meter {
    pub(crate) fn start(broker_pid: Option<u32>) -> Result<Self, Error> {
        let watch = |pid| Watch::start(pid).map_err(|cause| Error::Process { pid, cause });
        let broker = broker_pid.map(watch).transpose()?;
        Ok(Self { own_cpu_s: cpu_seconds(process::id()).ok(), broker, started: Instant::now() })
    }

    /// `count` is how much work was done meanwhile
    pub(crate) fn stop(self, count: u64) -> Result<Reading, Error> {
        let seconds = self.started.elapsed().as_secs_f64();
        let own_cpu_s = self.own_cpu_s.zip(cpu_seconds(process::id()).ok());
        let stop = |watch: Watch| {
            let pid = watch.pid;
            watch.stop(seconds, count).map_err(|cause| Error::Process { pid, cause })
        };
        Ok(Reading {
            seconds,
            own_cores: own_cpu_s.map(|(before, after)| (after - before) / seconds),
            broker: self.broker.map(stop).transpose()?,
        })
    }
}

/// Samples a process's memory on a thread of its own, so that no latency includes a sample
struct Watch {
    pid: u32,
    cpu_s: f64,
    /// Dropping this ends the thread
    running: Sender<()>,
    peak: JoinHandle<io::Result<Memory>>,
}

impl Watch {
    fn start(pid: u32) -> io::Result<Self> {
        let (running, stopped) = mpsc::channel();
        let mut peak = Memory::of(pid)?;
        let peak = thread::spawn(move || {
            loop {
                let last = stopped.recv_timeout(SAMPLE_INTERVAL) != Err(RecvTimeoutError::Timeout);
                let now = Memory::of(pid)?;
                peak.rss_mib = peak.rss_mib.max(now.rss_mib);
                peak.anon_mib = peak.anon_mib.max(now.anon_mib);
                if last {
                    return Ok(peak);
                }
            }
        });
        Ok(Self { pid, cpu_s: cpu_seconds(pid)?, running, peak })
    }

    fn stop(self, seconds: f64, count: u64) -> io::Result<BrokerUsage> {
        let cpu_s = cpu_seconds(self.pid)? - self.cpu_s;
        drop(self.running);
        let peak = self.peak.join().expect("the sampler does not panic")?;
        Ok(BrokerUsage {
            cores: cpu_s / seconds,
            cpu_s_per_million: cpu_s * 1e6 / count.max(1) as f64,
            rss_peak_mib: peak.rss_mib,
            anon_peak_mib: peak.anon_mib,
        })
    }
}

pub(crate) struct Memory {
    pub(crate) rss_mib: f64,
    /// Without mapped files, which are page cache
    anon_mib: f64,
}

impl Memory {
    pub(crate) fn of(pid: u32) -> io::Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let mib = |key| {
            let kib = status.lines().find_map(|line| line.strip_prefix(key));
            number(kib.and_then(|kib| kib.split_whitespace().next())).map(|kib| kib / 1024.0)
        };
        Ok(Self { rss_mib: mib("VmRSS:")?, anon_mib: mib("RssAnon:")? + mib("RssShmem:")? })
    }
}

/// User and system time of all threads, living or ended
pub(crate) fn cpu_seconds(pid: u32) -> io::Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The second field is the name, in brackets, and may hold anything. These are 14 and 15.
    let mut times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11);
    let ticks = number(times.next())? + number(times.next())?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

fn number(field: Option<&str>) -> io::Result<f64> {
    field.and_then(|text| text.parse().ok()).ok_or_else(|| io::Error::other("a figure is missing"))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn memory_that_a_process_touches_shows_in_its_peak() {
        let meter = Meter::start(Some(process::id())).unwrap();
        let touched = std::hint::black_box(vec![1u8; 64 << 20]);
        let usage = meter.stop(1).unwrap().broker.unwrap();
        drop(touched);
        assert!((64.0..=usage.rss_peak_mib).contains(&usage.anon_peak_mib), "{usage:?}");
    }

    #[test]
    fn a_missing_process_is_named() {
        assert!(matches!(Meter::start(Some(u32::MAX)), Err(Error::Process { pid: u32::MAX, .. })));
    }
}
