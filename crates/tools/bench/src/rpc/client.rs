use std::time::{Duration, Instant};

use arneb_rpc::exceptions::NoSuchMethod;
use arneb_rpc::{Client, Context, Target, Transport};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{DemoClient, Error, Role, Settings};
use crate::meter::{Memory, cpu_seconds};

const TIMEOUT: Duration = Duration::from_secs(10);
/// For the call that waits behind all the casts
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const WARM_UP: Duration = Duration::from_secs(1);

/// What Cinder's API sends to its scheduler, in size and shape: about 2 KiB on the wire
#[derive(Clone)]
struct Workload {
    demo: DemoClient,
    context: Context,
    spec: Value,
}

#[derive(Deserialize)]
struct Request {
    context: Context,
    spec: Value,
}

#[derive(Serialize)]
struct EchoArgs<'a> {
    value: &'a Value,
}

pub(super) async fn measure(
    settings: &Settings,
    transport: &Transport,
    server_pid: Option<u32>,
) -> Result<Value, Error> {
    let target = Target::new(&settings.topic).version(DemoClient::VERSION);
    let workload = Workload::new(Client::new(transport, target).with_timeout(TIMEOUT));
    workload.check(&settings.server).await?;
    if settings.role == Role::Check {
        return Ok(json!({"checks": "passed"}));
    }

    let mut figures = json!({"mode": settings.mode});
    if let Some(pid) = server_pid {
        figures["server_idle_rss_mib"] = rounded(Memory::of(pid)?.rss_mib, 1);
    }
    let (time, callers) = (Duration::from_secs_f64(settings.seconds), settings.concurrency);
    workload.calls(callers, WARM_UP, None).await?;
    figures["sequential"] = workload.calls(1, time, server_pid).await?;
    figures[format!("concurrent{callers}")] = workload.calls(callers, time, server_pid).await?;

    let started = Instant::now();
    let sent = workload.casts(time.mul_f64(0.6)).await?;
    figures["casts"] = sent.into();
    figures["casts_per_s"] = rounded(sent as f64 / started.elapsed().as_secs_f64(), 1);
    // Only a server of our own is known to have had no casts before.
    if settings.role == Role::Both {
        let handled = workload.demo.casts_handled(&Context::empty()).await?;
        require(handled == sent, || format!("{sent} casts sent, {handled} handled"))?;
        figures["casts_handled"] = handled.into();
    }
    if let Some(pid) = server_pid {
        figures["server_rss_mib"] = rounded(Memory::of(pid)?.rss_mib, 1);
    }
    Ok(figures)
}

impl Workload {
    fn new(client: Client) -> Self {
        // The yardstick in interop/rpc, which is oslo.messaging, reads the same file.
        let Request { context, spec } =
            serde_json::from_str(include_str!("workload.json")).expect("it is a request");
        Self { demo: DemoClient::new(client), context, spec }
    }

    async fn check(&self, server: &str) -> Result<(), Error> {
        let Self { demo, context, spec } = self;
        for value in [
            spec,
            &json!(null),
            &json!("卷 \"é\" \\ 😀"),
            &json!([0, -1.5, (1_u64 << 53) + 1, false]),
        ] {
            self.echo(value).await?;
        }
        let named = demo.with_server(server).echo(&Context::empty(), json!(1)).await?;
        require(named == 1, || format!("echo(1) to {server} gave {named}"))?;

        let failed = demo.fail(context, "out of space".into()).await;
        let has_message =
            failed.as_ref().is_err_and(|error| error.to_string().contains("out of space"));
        require(has_message, || format!("fail() gave {failed:?}"))?;
        let absent = demo.untyped().call::<Value>(context, "absent", &()).await;
        let is_missing =
            absent.as_ref().is_err_and(|error| error.downcast::<NoSuchMethod>().is_some());
        require(is_missing, || format!("absent() gave {absent:?}"))?;

        let monitored = DemoClient::new(demo.untyped().with_call_monitor(Duration::from_secs(2)));
        let started = Instant::now();
        let slept = monitored.sleep(context, 2.5).await?;
        require(slept == 2.5 && started.elapsed().as_secs_f64() >= slept, || "sleep(2.5)".into())
    }

    async fn echo(&self, value: &Value) -> Result<(), Error> {
        let echoed: Value =
            self.demo.untyped().call(&self.context, "echo", &EchoArgs { value }).await?;
        require(echoed == *value, || format!("echo({value}) gave {echoed}"))
    }

    async fn calls(
        &self,
        callers: u16,
        time: Duration,
        server_pid: Option<u32>,
    ) -> Result<Value, Error> {
        let mut watched = vec![("client", std::process::id(), cpu_seconds(std::process::id())?)];
        if let Some(pid) = server_pid {
            watched.push(("server", pid, cpu_seconds(pid)?));
        }
        let started = Instant::now();
        let mut tasks: JoinSet<_> =
            (0..callers).map(|number| self.clone().caller(number, started + time)).collect();
        let mut latencies_us = new_histogram();
        while let Some(joined) = tasks.join_next().await {
            latencies_us += joined.map_err(std::io::Error::other)??;
        }

        let count = latencies_us.len() as f64;
        let milliseconds =
            |quantile| rounded(latencies_us.value_at_quantile(quantile) as f64 / 1e3, 3);
        let mut figures = json!({
            "calls": latencies_us.len(),
            "calls_per_s": rounded(count / started.elapsed().as_secs_f64(), 1),
            "p50_ms": milliseconds(0.5),
            "p99_ms": milliseconds(0.99),
        });
        for (role, pid, before) in watched {
            let microseconds = (cpu_seconds(pid)? - before) * 1e6 / count;
            figures[format!("{role}_cpu_us_per_call")] = (microseconds.round() as u64).into();
        }
        Ok(figures)
    }

    async fn caller(self, number: u16, end: Instant) -> Result<Histogram<u64>, Error> {
        let (mut value, mut latencies_us) = (self.spec.clone(), new_histogram());
        while latencies_us.is_empty() || Instant::now() < end {
            let started = Instant::now();
            // No two requests are alike, so an answer to the wrong one is noticed.
            value["n"] = json!([number, latencies_us.len()]);
            self.echo(&value).await?;
            latencies_us += started.elapsed().as_micros() as u64;
        }
        Ok(latencies_us)
    }

    /// Casts one after another, and returns how many once a call behind them has been answered
    async fn casts(&self, time: Duration) -> Result<u64, Error> {
        let mut value = self.spec.clone();
        value["cast"] = true.into();
        let (started, mut sent) = (Instant::now(), 0);
        while started.elapsed() < time {
            self.demo.untyped().cast(&self.context, "echo", &EchoArgs { value: &value }).await?;
            sent += 1;
        }
        let last = self.demo.with_timeout(DRAIN_TIMEOUT).echo(&Context::empty(), json!(0)).await?;
        require(last == 0, || format!("echo(0) after the casts gave {last}")).map(|()| sent)
    }
}

fn new_histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits are within the limit")
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Wrong(otherwise())) }
}

fn rounded(figure: f64, decimals: i32) -> Value {
    let scale = 10_f64.powi(decimals);
    ((figure * scale).round() / scale).into()
}
