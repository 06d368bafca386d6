use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arneb_rpc::exceptions::ValueError;
use arneb_rpc::service::Signals;
use arneb_rpc::{Failure, Incoming, Server, Transport};
use serde_json::Value;

use super::{Demo, Error, Settings};

#[derive(Default)]
struct Echo {
    cast_count: AtomicU64,
}

impl Demo for Echo {
    async fn echo(&self, _: &Incoming, value: Value) -> Result<Value, Failure> {
        if value["cast"] == true {
            self.cast_count.fetch_add(1, Ordering::Relaxed);
        }
        Ok(value)
    }

    async fn fail(&self, _: &Incoming, message: String) -> Result<(), Failure> {
        Err(ValueError(message).into())
    }

    async fn sleep(&self, _: &Incoming, seconds: f64) -> Result<f64, Failure> {
        let time =
            Duration::try_from_secs_f64(seconds).map_err(|error| ValueError(error.to_string()))?;
        tokio::time::sleep(time).await;
        Ok(seconds)
    }

    async fn casts_handled(&self, _: &Incoming) -> Result<u64, Failure> {
        Ok(self.cast_count.load(Ordering::Relaxed))
    }
}

pub(super) async fn serve(
    settings: &Settings,
    transport: &Transport,
    out: &mut impl Write,
) -> Result<(), Error> {
    let mut signals = Signals::new()?;
    let server = Server::builder(transport, &settings.topic, &settings.server);
    let server = tokio::select! {
        started = server.endpoint(Arc::new(Echo::default()).endpoint()).start() => started?,
        () = signals.stop() => return Ok(()),
    };
    writeln!(out, "ready")?;
    out.flush()?;
    signals.stop().await;
    tokio::select! {
        () = server.stop() => {}
        () = signals.stop() => {}
    }
    Ok(())
}
