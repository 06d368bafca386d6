//! The `main` of a program that is one service.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tracing::{error, info};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::config::Config;
use super::{Identity, Liveness, Manager, Service, ServiceBuilder, Signal, Signals};
use crate::{BoxError, Transport};

/// An OpenStack service. SIGTERM or SIGINT stops it gracefully, and a second one at once.
#[derive(Parser)]
struct Flags {
    /// A TOML file; flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The broker [default: rabbit://localhost]
    #[arg(long, env = "TRANSPORT_URL", hide_env_values = true)]
    url: Option<String>,
    /// This server's name [default: the machine's]
    #[arg(long)]
    host: Option<String>,
    /// What to log, such as `debug` or `info,arneb_rpc=debug` [default: info]
    #[arg(long, env = "RUST_LOG", value_name = "FILTER")]
    log: Option<String>,
}

/// What [`launch`] has prepared for a manager
#[non_exhaustive]
pub struct Setup<S> {
    /// For the manager's own clients and notifiers
    pub transport: Transport,
    /// With the configured host
    pub identity: Identity,
    /// For judging other services' reports
    pub liveness: Liveness,
    /// The file's `[settings]` table, or the default if there is none
    pub settings: S,
}

/// The settings of a service that has none
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoSettings {}

/// Reads the command line and the configuration, logs to standard error, and serves until a signal
///
/// It builds its own tokio runtime. SIGTERM or SIGINT [stops](Service::stop) the service, a second
/// one ends it at once, and SIGHUP runs [`Manager::reload`].
///
/// ```no_run
/// # use std::{process::ExitCode, sync::Arc};
/// use arneb_rpc::service::{Manager, NoSettings, Setup, launch};
/// # struct Janitor;
/// # impl Manager for Janitor {
/// #     fn endpoints(self: Arc<Self>) -> Vec<arneb_rpc::Endpoint> { Vec::new() }
/// # }
///
/// fn main() -> ExitCode {
///     launch("shop-janitor", "janitor", async |_: Setup<NoSettings>| Ok(Janitor))
/// }
/// ```
///
/// The file that `--config` names is TOML, and every key is optional:
///
/// ```toml
/// transport_url = "rabbit://localhost"  # or --url, or $TRANSPORT_URL
/// control_exchange = "openstack"
/// host = "node-1"                       # or --host; the machine's name by default
/// log = "info"                          # or --log, or $RUST_LOG
/// concurrency = 64
/// report_interval = 10                  # seconds, as are the next two
/// service_down_time = 60
/// graceful_shutdown_timeout = 60        # 0 waits for ever
///
/// [settings]                            # deserialized into `S`
/// ```
pub fn launch<S, M>(
    binary: &'static str,
    topic: &str,
    manager: impl AsyncFnOnce(Setup<S>) -> Result<M, BoxError>,
) -> ExitCode
where
    S: Default + DeserializeOwned,
    M: Manager,
{
    let flags = Flags::from_arg_matches(&Flags::command().name(binary).get_matches());
    let flags = flags.unwrap_or_else(|error| error.exit());
    let ran = prepare(flags, Identity::new(binary, topic)).and_then(|(setup, service)| {
        let runtime = tokio::runtime::Runtime::new()?;
        let served = runtime.block_on(serve(setup, service, manager));
        // Dropping the runtime would wait for whatever still blocks a thread.
        runtime.shutdown_background();
        served
    });
    match ran {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{binary}: {error}");
            ExitCode::FAILURE
        }
    }
}

fn prepare<S>(flags: Flags, mut identity: Identity) -> Result<(Setup<S>, ServiceBuilder), BoxError>
where
    S: Default + DeserializeOwned,
{
    let config: Config<S> =
        flags.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
    let filter: Targets = flags.log.or(config.log).as_deref().unwrap_or("info").parse()?;
    // A program that has set up its own logging keeps it.
    _ = tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
        .with(filter)
        .try_init();

    let mut transport =
        Transport::new(flags.url.or(config.transport_url).as_deref().unwrap_or("rabbit://"))?;
    if let Some(exchange) = &config.control_exchange {
        transport = transport.with_exchange(exchange);
    }
    identity.host = flags.host.or(config.host).unwrap_or(identity.host);
    let usual = Liveness::default();
    let liveness = Liveness {
        report_interval: config.report_interval.map_or(usual.report_interval, Duration::from_secs),
        down_time: config.service_down_time.map_or(usual.down_time, Duration::from_secs),
    };
    let mut service = Service::builder(&transport, identity.clone()).liveness(liveness);
    if let Some(concurrency) = config.concurrency {
        service = service.server(|server| server.concurrency(concurrency.get()));
    }
    if let Some(seconds) = config.graceful_shutdown_timeout {
        service = service.stop_timeout(if seconds == 0 {
            Duration::MAX
        } else {
            Duration::from_secs(seconds)
        });
    }
    Ok((Setup { transport, identity, liveness, settings: config.settings }, service))
}

async fn serve<S, M: Manager>(
    setup: Setup<S>,
    service: ServiceBuilder,
    manager: impl AsyncFnOnce(Setup<S>) -> Result<M, BoxError>,
) -> Result<(), BoxError> {
    let transport = setup.transport.clone();
    let mut signals = Signals::new()?;
    let service = tokio::select! {
        started = async { service.start(manager(setup).await?).await } => started?,
        () = signals.stop() => return Ok(()),
    };
    while signals.next().await == Signal::Reload {
        info!("reloading");
        tokio::select! {
            reloaded = service.manager().reload() => {
                if let Err(error) = reloaded {
                    error!("cannot reload: {error}");
                }
            }
            () = signals.stop() => break,
        }
    }
    info!("stopping");
    tokio::select! {
        () = service.stop() => transport.close().await,
        () = signals.stop() => return Err("stopped with work unfinished, by a second signal".into()),
    }
    Ok(())
}
