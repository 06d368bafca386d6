//! `arneb broker`

mod definitions;
mod settings;
mod tls;

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use arneb_admin::{Deployment, Protocol};
use arneb_broker::{Broker, Listener, Server, Tls};
use arneb_settings::value::OrNone;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::daemon;
use definitions::Definitions;
pub(crate) use settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    broker: Settings,
    #[command(flatten)]
    daemon: daemon::Args,
}

pub(crate) fn run(args: Args) -> Result<()> {
    daemon::run(&args.daemon, async {
        let stop = daemon::stop_signal()?;
        let node = Node::start(&args.broker).await?;
        let Addresses { amqp, amqps, http, https } = &node.addresses;
        let [amqp, amqps, http, https] = [amqp, amqps, http, https].map(|it| field(it));
        info!(amqp, amqps, http, https, data_dir = ?args.broker.data_dir, "ready");
        daemon::notify_ready();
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
}

impl Addresses {
    fn by_protocol(&self) -> Vec<(Protocol, SocketAddr)> {
        let Self { amqp, amqps, http, https } = self;
        let protocols = [Protocol::Amqp, Protocol::Amqps, Protocol::Http, Protocol::Https];
        let all = protocols.into_iter().zip([amqp, amqps, http, https]);
        all.flat_map(|(protocol, list)| list.iter().map(move |&it| (protocol, it))).collect()
    }
}

impl Node {
    /// Checks all that it can before it touches the data folder
    pub(crate) async fn start(settings: &Settings) -> Result<Self> {
        let Settings { listen, http, tls: tls::TlsSettings { tls_listen, https, .. }, .. } =
            settings;
        let has_address = listen.iter().chain(tls_listen).any(|it| it.0.is_some());
        ensure!(has_address, "no client could connect: give an address in listen or tls_listen");
        let definitions = settings.definitions.as_deref().map(Definitions::read).transpose()?;
        let config =
            settings.config(definitions.as_ref().is_some_and(Definitions::may_bring_users))?;
        let tls = settings.tls.load()?;
        let reloader =
            JoinSet::from_iter([tls::keep_fresh(tls.clone(), signal(SignalKind::hangup())?)]);

        let mut server = Server::open(&settings.data_dir, config)?;
        let (broker, tls) = (server.broker(), tls.as_ref());
        if let Some(definitions) = definitions {
            definitions.import(broker).await?;
        }
        if let Some(user) =
            settings.default_user().filter(|it| broker.directory().user(it).is_none())
        {
            warn!(?user, "the default user is not made, since the data folder has users already");
        }
        let (amqp, amqps) = (bind(broker, listen, None)?, bind(broker, tls_listen, tls)?);
        let (http, https) = (bind(broker, http, None)?, bind(broker, https, tls)?);
        let of = |listeners: &[Listener]| listeners.iter().map(Listener::address).collect();
        let addresses =
            Addresses { amqp: of(&amqp), amqps: of(&amqps), http: of(&http), https: of(&https) };
        amqp.into_iter().chain(amqps).for_each(|listener| server.serve(listener));
        let management = http.into_iter().chain(https).reduce(Listener::merge);
        let deployment = Deployment {
            data_dir: std::path::absolute(&settings.data_dir)?,
            listeners: addresses.by_protocol(),
            tls: tls.cloned(),
        };
        let management = management.map(|listener| (deployment, listener));
        Ok(Self { server, addresses, management, _reloader: reloader })
    }

    /// Serves until `stop` completes, and then stops cleanly
    pub(crate) async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let broker = self.server.broker().clone();
        let manage = async {
            match self.management {
                Some((deployment, listener)) => {
                    arneb_admin::serve(broker, deployment, listener, stop).await
                }
                None => stop.await,
            }
        };
        Ok(self.server.run_until(manage).await?)
    }
}

fn bind(
    broker: &Broker,
    addresses: &[OrNone<SocketAddr>],
    tls: Option<&Tls>,
) -> Result<Vec<Listener>> {
    let bind = |address| {
        let listener = Listener::bind(broker, address)?;
        Ok(if let Some(tls) = tls { listener.with_tls(tls) } else { listener })
    };
    addresses.iter().filter_map(|it| it.0).map(bind).collect()
}

/// A field of the log, which is left out if there is no address
pub(crate) fn field(addresses: &[SocketAddr]) -> Option<impl tracing::Value + use<>> {
    let addresses = Vec::from_iter(addresses.iter().map(SocketAddr::to_string));
    (!addresses.is_empty()).then(|| tracing::field::display(addresses.join(",")))
}
