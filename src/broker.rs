//! `arneb broker`

pub(crate) mod cluster;
mod definitions;
pub(crate) mod service_login;
mod settings;
mod tls;

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Result, ensure};
use arneb_admin::{Admin, Deployment, Protocol};
use arneb_amqp_server::Server;
use arneb_engine::Config;
use arneb_engine::identity::IMPLEMENTATION_VERSION;
use arneb_net::{Listener, ServerTls};
use arneb_settings::value::OrNone;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::info;

use crate::{advice, daemon};
use cluster::Serving;
use definitions::Definitions;
pub(crate) use settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    broker: Settings,
    #[command(flatten)]
    cluster: cluster::ClusterSettings,
    #[command(flatten)]
    daemon: daemon::Args,
}

pub(crate) fn run(args: Args) -> Result<()> {
    daemon::run(&args.daemon, async {
        let stop = daemon::stop_signal()?;
        if let Some(membership) = args.cluster.membership()? {
            let serve = async |Serving { addresses, end, .. }: Serving<'_>| {
                addresses.announce(&args.broker, None);
                end.await;
                Ok(())
            };
            return cluster::run(&args.broker, membership, stop, serve).await;
        }
        let node = Node::start(&args.broker).await?;
        node.addresses.announce(&args.broker, None);
        node.run_until(stop).await
    })
}

/// A broker that serves AMQP clients from its start, and HTTP clients once it is run
pub(crate) struct Node {
    pub(crate) server: Server,
    pub(crate) addresses: Addresses,
    management: Option<(Deployment, Listener)>,
    /// Ends when it is dropped
    _reloader: JoinSet<()>,
}

/// Where a node listens, with the ports that the system chose
#[derive(Clone)]
pub(crate) struct Addresses {
    pub(crate) amqp: Vec<SocketAddr>,
    pub(crate) amqps: Vec<SocketAddr>,
    pub(crate) http: Vec<SocketAddr>,
    pub(crate) https: Vec<SocketAddr>,
    /// Where a service in this process connects: the first of `amqp`, or else a port on loopback
    pub(crate) for_service: Option<SocketAddr>,
}

impl Addresses {
    /// For a node, whose ports are open before it can serve
    fn log_listening(&self) {
        let [amqp, amqps, http, https] = self.fields();
        info!(amqp, amqps, http, https, "listening");
    }

    /// Tells the log and the service manager that clients are served
    pub(crate) fn announce(&self, settings: &Settings, volume_api: Option<SocketAddr>) {
        let [amqp, amqps, http, https] = self.fields();
        let volume_api = field(volume_api.as_slice());
        let (data_dir, arneb_version) = (&settings.data_dir, IMPLEMENTATION_VERSION);
        info!(amqp, amqps, http, https, volume_api, ?data_dir, arneb_version, "ready");
        daemon::notify_ready();
    }

    fn fields(&self) -> [Option<impl tracing::Value + use<>>; 4] {
        [&self.amqp, &self.amqps, &self.http, &self.https].map(|it| field(it))
    }

    fn by_protocol(&self) -> Vec<(Protocol, SocketAddr)> {
        let Self { amqp, amqps, http, https, .. } = self;
        let protocols = [Protocol::Amqp, Protocol::Amqps, Protocol::Http, Protocol::Https];
        let all = protocols.into_iter().zip([amqp, amqps, http, https]);
        all.flat_map(|(protocol, list)| list.iter().map(move |&it| (protocol, it))).collect()
    }
}

/// All that can be checked before the data folder is touched
struct Prepared<'a> {
    config: Config,
    tls: Option<ServerTls>,
    definitions: Option<Definitions<'a>>,
    /// Ends when it is dropped
    reloader: JoinSet<()>,
}

impl<'a> Prepared<'a> {
    fn new(settings: &'a Settings) -> Result<Self> {
        let has_address =
            settings.listen.iter().chain(&settings.tls.tls_listen).any(|it| it.0.is_some());
        ensure!(has_address, "no client could connect: give an address in listen or tls_listen");
        let definitions = settings.definitions.as_deref().map(Definitions::read).transpose()?;
        let config =
            settings.config(definitions.as_ref().is_some_and(Definitions::may_bring_users))?;
        let tls = settings.tls.load(config.handshake_timeout)?;
        let reloader =
            JoinSet::from_iter([tls::keep_fresh(tls.clone(), signal(SignalKind::hangup())?)]);
        Ok(Self { config, tls, definitions, reloader })
    }
}

/// The listeners, which have yet to be served
struct Ports {
    clients: Vec<Listener>,
    management: Option<Listener>,
    addresses: Addresses,
    deployment: Deployment,
}

impl Ports {
    fn bind(settings: &Settings, tls: Option<&ServerTls>) -> Result<Self> {
        let Settings { listen, http, tls: tls::TlsSettings { tls_listen, https, .. }, .. } =
            settings;
        let amqp = bind("--listen", listen, None)?;
        let amqps = bind("--tls-listen", tls_listen, tls)?;
        let http = bind("--http", http, None)?;
        let https = bind("--https", https, tls)?;
        let of = |listeners: &[Listener]| listeners.iter().map(Listener::address).collect();
        let needs_own = settings.has_service && amqp.is_empty();
        let own = needs_own.then(|| Listener::bind((Ipv4Addr::LOCALHOST, 0).into())).transpose()?;
        let addresses = Addresses {
            amqp: of(&amqp),
            amqps: of(&amqps),
            http: of(&http),
            https: of(&https),
            for_service: amqp.first().or(own.as_ref()).map(Listener::address),
        };
        let deployment = Deployment {
            data_dir: std::path::absolute(&settings.data_dir)?,
            listeners: addresses.by_protocol(),
            tls: tls.cloned(),
            ..Deployment::default()
        };
        let management = http.into_iter().chain(https).reduce(Listener::merge);
        Ok(Self {
            clients: amqp.into_iter().chain(amqps).chain(own).collect(),
            management,
            addresses,
            deployment,
        })
    }
}

impl Node {
    pub(crate) async fn start(settings: &Settings) -> Result<Self> {
        let Prepared { config, tls, definitions, reloader } = Prepared::new(settings)?;
        let mut server = Server::open(&settings.data_dir, config)
            .map_err(advice::for_data_dir(&settings.data_dir))?;
        let engine = server.engine();
        if let Some(definitions) = definitions {
            definitions.import(engine).await?;
        }
        let Ports { clients, management, addresses, deployment } =
            Ports::bind(settings, tls.as_ref())?;
        clients.into_iter().for_each(|listener| server.serve(listener));
        let management = management.map(|listener| (deployment, listener));
        Ok(Self { server, addresses, management, _reloader: reloader })
    }

    /// Serves until `stop` completes, and then stops cleanly
    pub(crate) async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let engine = self.server.engine().clone();
        let manage = async {
            match self.management {
                Some((deployment, listener)) => {
                    let admin = Admin::new(engine, deployment);
                    let port = admin.serve(listener);
                    tokio::select! { never = admin.run() => match never {}, () = stop => {} }
                    port.stop().await;
                }
                None => stop.await,
            }
        };
        Ok(self.server.run_until(manage).await?)
    }
}

fn bind(
    flag: &str,
    addresses: &[OrNone<SocketAddr>],
    tls: Option<&ServerTls>,
) -> Result<Vec<Listener>> {
    let bind = |address| {
        let listener = Listener::bind(address).map_err(advice::for_address(flag))?;
        Ok(if let Some(tls) = tls { listener.with_tls(tls) } else { listener })
    };
    addresses.iter().filter_map(|it| it.0).map(bind).collect()
}

/// A field of the log, which is left out if there is no address
fn field(addresses: &[SocketAddr]) -> Option<impl tracing::Value + use<>> {
    let addresses = Vec::from_iter(addresses.iter().map(SocketAddr::to_string));
    (!addresses.is_empty()).then(|| tracing::field::display(addresses.join(",")))
}
