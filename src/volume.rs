//! `arneb volume`

mod backend;
mod backups;
pub(crate) mod cinder_conf;
mod cloud;
mod import;
mod options;
mod settings;
mod setup;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use arneb_rpc::Transport;
use arneb_settings::value::address;
use arneb_volume::{Api, Backbone, Name, Node, Scheduler};
use tokio::task::JoinSet;
use tracing::level_filters::LevelFilter;
use tracing::{info, warn};

use crate::advice::wrong_setting;
use crate::{daemon, logging};
pub(crate) use backend::Storage;
pub(crate) use cloud::Cloud;
pub(crate) use settings::{Access, Notifications};
pub(crate) use setup::{Given, Setup};

/// In the data directory of `arneb up`
pub(crate) const DATABASE_FILE: &str = "volume.db";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Run(Box<Args>),
    /// Take over the volumes of a stopped Cinder, where they lie
    Import(import::Args),
}

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Serve Cinder's Block Storage API
    Api {
        /// Where the API is served [default: 127.0.0.1:8776]
        #[arg(id = "volume.api", long = "listen", visible_alias = "volume-api")]
        #[arg(value_name = "ADDRESS", value_parser = address)]
        listen: Option<SocketAddr>,
        #[command(flatten)]
        access: Access,
        #[command(flatten)]
        cloud: Cloud,
        #[command(flatten)]
        part: Part,
    },
    /// Choose a pool for each new volume
    Scheduler {
        #[command(flatten)]
        host: Host,
        #[command(flatten)]
        part: Part,
    },
    /// Keep volumes on this machine
    Node {
        #[command(flatten)]
        host: Host,
        /// Volumes are kept in DIR/volumes/BACKEND
        #[arg(long, value_name = "DIR", default_value = "arneb-data")]
        data_dir: PathBuf,
        #[command(flatten)]
        storage: Storage,
        #[command(flatten)]
        cloud: Cloud,
        #[command(flatten)]
        part: Part,
    },
}

/// What each part needs when it runs apart
#[derive(clap::Args)]
pub(crate) struct Part {
    // The URLs are parsed later, since clap would show a wrong one with its password.
    /// The broker: rabbit://USER:PASSWORD@HOST:PORT/VHOST
    #[arg(id = "volume.url", long = "url", value_name = "URL")]
    url: String,
    /// postgresql://USER:PASSWORD@HOST/NAME, or on one machine sqlite:PATH
    #[arg(id = "volume.database", long = "database", value_name = "URL")]
    database: String,
    #[command(flatten)]
    cinder_conf: cinder_conf::Args,
    #[command(flatten)]
    notifications: Notifications,
    #[command(flatten)]
    daemon: daemon::Args,
}

#[derive(clap::Args)]
pub(crate) struct Host {
    /// Its name among the services [default: the machine's]
    #[arg(id = "volume.host", long = "host", value_name = "NAME")]
    name: Option<Name>,
}

enum Running {
    Api { api: Api, _reloader: JoinSet<()> },
    Scheduler(Scheduler),
    Nodes(Vec<Node>),
}

pub(crate) fn run(command: Command) -> Result<()> {
    match command {
        Command::Run(args) => serve(*args),
        Command::Import(args) => import::run(&args),
    }
}

/// For `os-services/set-log`
pub(crate) fn set_log_level(level: LevelFilter) {
    let name = level.into_level().map_or("none", |level| level.as_str());
    if let Err(error) = logging::set_level(name) {
        warn!(%error, "the log level was not changed");
    }
}

fn serve(args: Args) -> Result<()> {
    let (Args::Api { part, .. } | Args::Scheduler { part, .. } | Args::Node { part, .. }) = &args;
    daemon::run(&part.daemon, async {
        let setup = Setup::new(args.given(part)).map_err(wrong_setting)?;
        let transport = Transport::new(&part.url).map_err(wrong_setting)?;
        let database = part.database.parse().map_err(wrong_setting)?;
        let backbone =
            Backbone::open(&database, transport.clone()).await?.with_log_control(set_log_level);
        let backbone = part.notifications.apply(backbone, &transport)?;
        // Until the start is over, which may be waiting for the broker, a signal simply kills.
        let (running, address) = start(&args, &setup, &backbone).await?;
        let signal = daemon::stop_signal()?;
        info!(volume_api = address.map(tracing::field::display), "ready");
        daemon::notify_ready();

        signal.await;
        match running {
            Running::Api { api, .. } => api.stop().await,
            Running::Scheduler(scheduler) => scheduler.stop().await,
            Running::Nodes(nodes) => stop_nodes(nodes).await,
        }
        backbone.close().await;
        Ok(())
    })
}

/// Also returns where the part listens, if it does
async fn start(
    args: &Args,
    setup: &Setup,
    backbone: &Backbone,
) -> Result<(Running, Option<SocketAddr>)> {
    let host = || match &setup.host {
        Some(name) => Ok(name.clone()),
        None => cinder_conf::machine_name().parse::<Name>().context("give --host"),
    };
    Ok(match args {
        Args::Api { access, .. } => {
            let (bound, _reloader) = access.bind_api(setup, "--listen").await?;
            let address = bound.address();
            (Running::Api { api: bound.serve(backbone), _reloader }, Some(address))
        }
        Args::Scheduler { .. } => {
            (Running::Scheduler(Scheduler::start(backbone, &host()?).await?), None)
        }
        Args::Node { data_dir, .. } => {
            (Running::Nodes(setup.start_nodes(backbone, &host()?, data_dir, 0).await?), None)
        }
    })
}

impl Args {
    fn given<'a>(&'a self, Part { cinder_conf, .. }: &'a Part) -> Given<'a> {
        let none = Given { cinder_conf, host: None, cloud: None, api: None, storage: None };
        match self {
            Self::Api { listen, access, cloud, .. } => {
                Given { cloud: Some(cloud), api: Some((*listen, access)), ..none }
            }
            Self::Scheduler { host, .. } => Given { host: host.name.as_ref(), ..none },
            Self::Node { host, storage, cloud, .. } => Given {
                host: host.name.as_ref(),
                cloud: Some(cloud),
                storage: Some(storage),
                ..none
            },
        }
    }
}

pub(crate) async fn stop_nodes(nodes: Vec<Node>) {
    nodes.into_iter().map(Node::stop).collect::<JoinSet<()>>().join_all().await;
}
