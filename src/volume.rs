//! `arneb volume`

mod settings;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use arneb_rpc::Transport;
use arneb_settings::value::address;
use arneb_volume::driver::FileDriver;
use arneb_volume::{Api, Backbone, Name, Node, Scheduler};
use tokio::task::JoinSet;
use tracing::info;

use crate::{advice, daemon};
pub(crate) use settings::{API_ADDRESS, Access, Notifications, Storage};

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Serve Cinder's Block Storage API
    Api {
        /// Where the API is served
        #[arg(id = "volume.api", long = "listen", visible_alias = "volume-api")]
        #[arg(value_name = "ADDRESS", default_value = API_ADDRESS, value_parser = address)]
        listen: SocketAddr,
        #[command(flatten)]
        access: Access,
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

pub(crate) fn run(args: Args) -> Result<()> {
    let (Args::Api { part, .. } | Args::Scheduler { part, .. } | Args::Node { part, .. }) = &args;
    daemon::run(&part.daemon, async {
        let (transport, database) = (Transport::new(&part.url)?, part.database.parse()?);
        let backbone = Backbone::open(&database, transport.clone()).await?;
        let backbone = part.notifications.apply(backbone, &transport)?;
        // Until the start is over, which may be waiting for the broker, a signal simply kills.
        let (running, address) = start(&args, &backbone).await?;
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
async fn start(args: &Args, backbone: &Backbone) -> Result<(Running, Option<SocketAddr>)> {
    Ok(match args {
        Args::Api { listen, access, .. } => {
            let (bound, _reloader) = access.bind_api(*listen, "--listen").await?;
            let address = bound.address();
            (Running::Api { api: bound.serve(backbone), _reloader }, Some(address))
        }
        Args::Scheduler { host, .. } => {
            (Running::Scheduler(Scheduler::start(backbone, &host.name()?).await?), None)
        }
        Args::Node { host, data_dir, storage, .. } => {
            let nodes = start_nodes(backbone, &host.name()?, data_dir, storage, 0).await?;
            (Running::Nodes(nodes), None)
        }
    })
}

impl Host {
    fn name(&self) -> Result<Name> {
        match &self.name {
            Some(name) => Ok(name.clone()),
            None => {
                rustix::system::uname().nodename().to_string_lossy().parse().context("give --host")
            }
        }
    }
}

/// Starts a node for each backend. A broker on their disk needs `free_bytes_min` of it free.
pub(crate) async fn start_nodes(
    backbone: &Backbone,
    host: &Name,
    data_dir: &Path,
    storage: &Storage,
    free_bytes_min: u64,
) -> Result<Vec<Node>> {
    let mut nodes = Vec::new();
    for (backend, settings) in storage.backends()? {
        let driver = FileDriver::open(data_dir, &backend, settings)
            .map_err(advice::for_data_dir(data_dir))?
            .leaving_free(free_bytes_min);
        nodes.push(Node::start(backbone, host, &backend, &storage.zone, driver).await?);
    }
    Ok(nodes)
}

pub(crate) async fn stop_nodes(nodes: Vec<Node>) {
    nodes.into_iter().map(Node::stop).collect::<JoinSet<()>>().join_all().await;
}
