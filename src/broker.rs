//! `arneb broker`

mod settings;

use std::net::SocketAddr;

use anyhow::Result;
use arneb_broker::{Listener, Server};
use tracing::info;

use crate::daemon;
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
        let node = Node::start(&args.broker)?;
        let Addresses { amqp, http } = &node.addresses;
        let data_dir = args.broker.data_dir.display();
        info!(amqp = list(amqp), http = list(http.as_slice()), %data_dir, "ready");
        daemon::notify_ready();
        node.run_until(stop).await
    })
}

/// A broker that clients can connect to
pub(crate) struct Node {
    pub(crate) server: Server,
    pub(crate) addresses: Addresses,
    http: Option<Listener>,
}

/// Where a node listens, with the ports that the system chose
pub(crate) struct Addresses {
    pub(crate) amqp: Vec<SocketAddr>,
    pub(crate) http: Option<SocketAddr>,
}

impl Node {
    pub(crate) fn start(settings: &Settings) -> Result<Self> {
        let mut server = Server::open(&settings.data_dir, settings.config()?)?;
        let amqp = settings.listen.iter().filter_map(|it| it.0).map(|it| server.listen(it));
        let amqp = amqp.collect::<Result<_, _>>()?;
        let http = settings.http.0.map(|it| Listener::bind(server.broker(), it)).transpose()?;
        let addresses = Addresses { amqp, http: http.as_ref().map(Listener::address) };
        Ok(Self { server, addresses, http })
    }

    pub(crate) async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let broker = self.server.broker().clone();
        let stop = async {
            match self.http {
                Some(http) => arneb_admin::serve(broker, http, stop).await,
                None => stop.await,
            }
        };
        Ok(self.server.run_until(stop).await?)
    }
}

/// A field of the log, which is left out if there is no address
fn list(addresses: &[SocketAddr]) -> Option<impl tracing::Value> {
    let addresses = Vec::from_iter(addresses.iter().map(SocketAddr::to_string));
    (!addresses.is_empty()).then(|| tracing::field::display(addresses.join(",")))
}
