//! `arneb up`: the broker and the whole volume service in one process.

use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arneb_admin::VolumeReporter;
use arneb_cluster::ServiceLogin;
use arneb_rpc::Transport;
use arneb_settings::value::address;
use arneb_volume::{Api, Backbone, BoundApi, DatabaseUrl, Name, Node, Scheduler};
use tokio::task::JoinSet;

use crate::broker::{Addresses, Broker, Serving, service_login};
use crate::{advice, broker, daemon, volume};

/// Of its own, so that a real Cinder on `/` never shares the service's queues
const VHOST: &str = "volume";
const USER: &str = "arneb-volume";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(crate) broker: broker::Setup,
    #[command(flatten)]
    volume: Volumes,
    #[command(flatten)]
    pub(crate) daemon: daemon::Args,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Volumes")]
struct Volumes {
    /// Where Cinder's Block Storage API is served [default: 127.0.0.1:8776]
    #[arg(id = "volume.api", long = "volume-api", value_name = "ADDRESS")]
    #[arg(value_parser = address)]
    api: Option<SocketAddr>,
    /// The backends' host. It is not the machine's name, which may change while volumes last
    /// [default: arneb, and in a cluster arnebNUMBER]
    #[arg(id = "volume.host", long = "host", value_name = "NAME")]
    host: Option<Name>,
    // It is parsed later, since clap would show a wrong one with its password.
    /// postgresql://USER:PASSWORD@HOST/NAME, which a cluster needs [default: SQLite, in DIR/volume.db]
    #[arg(id = "volume.database", long = "database", value_name = "URL")]
    database: Option<String>,
    #[command(flatten)]
    cinder_conf: volume::cinder_conf::Args,
    #[command(flatten)]
    cloud: volume::Cloud,
    #[command(flatten)]
    access: volume::Access,
    #[command(flatten)]
    storage: volume::Storage,
    #[command(flatten)]
    notifications: volume::Notifications,
}

pub(crate) fn run(Args { broker: mut setup, volume, daemon }: Args) -> Result<()> {
    setup.broker.has_service = true;
    let setup = Rc::new(setup);
    daemon::run(&daemon, async {
        // What can be refused is refused before the data folder is touched.
        let service = Service::new(&volume, &setup).map_err(advice::wrong_setting)?;
        // Only to check it: until the broker serves, a request should be refused, not held.
        drop(service.bind_api().await?);
        let serve = async |serving: Serving<'_>| service.serve(serving).await;
        broker::supervise(setup.clone(), &|| Ok(setup.clone()), serve).await
    })
}

/// The volume service, before it has a broker
struct Service<'a> {
    volume: &'a Volumes,
    broker: &'a broker::Settings,
    setup: volume::Setup,
    host: Name,
    database: DatabaseUrl,
    login: ServiceLogin,
    /// Alone, it lasts as long as the process. The nodes of a cluster all have the same
    password: String,
}

/// Its parts, once they have started
struct Parts {
    backbone: Backbone,
    scheduler: Scheduler,
    nodes: Vec<Node>,
    api: Api,
}

impl<'a> Service<'a> {
    fn new(volume: &'a Volumes, setup: &'a broker::Setup) -> Result<Self> {
        let (broker, membership) = (&setup.broker, setup.cluster.membership()?);
        ensure!(
            broker.default_user() != Some(USER),
            "default_user cannot be {USER}, which is the volume service's own user"
        );
        ensure!(
            !setup.start.suspend_listeners,
            "the volume service cannot start with suspend_listeners"
        );
        let Volumes { api, host, cinder_conf, cloud, access, storage, .. } = volume;
        let setup = volume::Setup::new(volume::Given {
            cinder_conf,
            host: host.as_ref(),
            cloud: Some(cloud),
            api: Some((*api, access)),
            storage: Some(storage),
        })?;
        let database = match &volume.database {
            Some(url) => url.parse()?,
            None => DatabaseUrl::sqlite(broker.data_dir.join(crate::volume::DATABASE_FILE)),
        };
        ensure!(
            membership.is_none() || database.is_shared(),
            "the nodes of a cluster cannot share SQLite: give them one PostgreSQL database, with --database"
        );
        let (host, password) = match membership {
            Some(it) => {
                (format!("arneb{}", it.member_address.number), it.secret.password_for(USER))
            }
            None => ("arneb".into(), uuid::Uuid::new_v4().simple().to_string()),
        };
        let host = setup.host.clone().map_or_else(|| host.parse(), Ok)?;
        let login = ServiceLogin { user: USER.into(), vhost: VHOST.into() };
        Ok(Self { volume, broker, setup, host, database, login, password })
    }

    async fn serve(
        &self,
        Serving { broker, admin, addresses, mut end, .. }: Serving<'_>,
    ) -> Result<()> {
        let starting = async {
            match broker {
                Broker::Alone(engine) => {
                    service_login::admit(engine, &self.login, &self.password).await?
                }
                Broker::Node(cluster) => {
                    service_login::apply(cluster, &self.login, &self.password).await
                }
            }
            let (api, reloader) = self.bind_api().await?;
            let free_bytes_min = broker.engine().config().disk_free_bytes_min;
            anyhow::Ok((self.start(api, addresses, free_bytes_min).await?, reloader))
        };
        // In a cluster, the start waits for as long as there is no leader.
        let (parts, _reloader) =
            tokio::select! { () = &mut end => return Ok(()), started = starting => started? };
        admin.update(|it| it.volumes = Some(reporter(parts.backbone.clone())));
        end.await;
        admin.update(|it| it.volumes = None);
        parts.stop().await;
        Ok(())
    }

    async fn bind_api(&self) -> Result<(BoundApi, JoinSet<()>)> {
        self.volume.access.bind_api(&self.setup, "--volume-api").await
    }

    async fn start(
        &self,
        api: BoundApi,
        addresses: &Addresses,
        free_bytes_min: u64,
    ) -> Result<Parts> {
        let Self { volume, broker, setup, host, database, password, .. } = self;
        let Volumes { access, notifications, .. } = volume;
        let amqp = reachable(addresses.for_service.expect("`has_service` is set"));
        let transport = Transport::new(&format!("rabbit://{USER}:{password}@{amqp}/{VHOST}"))?;
        let backbone = Backbone::open(database, transport.clone())
            .await?
            .with_log_control(crate::volume::set_log_level);
        let backbone = notifications.apply(backbone, &transport)?;

        // The API answers last, so that the very first create finds every backend.
        backbone.reset_host(host).await?;
        let scheduler = Scheduler::start(&backbone, host).await?;
        let data_dir = &broker.data_dir;
        let nodes = setup.start_nodes(&backbone, host, data_dir, free_bytes_min).await?;
        let (volume_api, api) = (api.address(), api.serve(&backbone));

        addresses.announce(broker, Some(volume_api));
        // A closed standard output is no reason to stop serving.
        _ = io::stdout().write_all(greeting(addresses, volume_api, access, setup).as_bytes());
        Ok(Parts { backbone, scheduler, nodes, api })
    }
}

impl Parts {
    async fn stop(self) {
        self.api.stop().await;
        tokio::join!(volume::stop_nodes(self.nodes), self.scheduler.stop());
        self.backbone.close().await;
    }
}

fn reporter(backbone: Backbone) -> VolumeReporter {
    Arc::new(move || {
        let backbone = backbone.clone();
        Box::pin(async move { backbone.summary().await.map_err(|error| error.to_string()) })
    })
}

/// Where this machine reaches a listener
fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => address,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}

fn greeting(
    broker: &Addresses,
    api: SocketAddr,
    access: &volume::Access,
    setup: &volume::Setup,
) -> String {
    let endpoint = format!("{}://{}/v3", access.scheme(), reachable(api));
    let mut text = String::from("Arneb is up.\n\n");
    for (label, scheme, addresses) in [
        ("Broker", "amqp", &broker.amqp),
        ("Broker", "amqps", &broker.amqps),
        ("Console", "http", &broker.http),
        ("Console", "https", &broker.https),
    ] {
        for &address in addresses {
            _ = writeln!(text, "  {label:<12}{scheme}://{}", reachable(address));
        }
    }
    _ = writeln!(text, "  Volume API  {endpoint}");
    let login = match setup.has_keystone() {
        true => {
            format!("With your OS_* variables, and {endpoint} as block-storage in the catalog:\n")
        }
        false => format!(
            "Next, in another terminal:\n\n  \
             export OS_AUTH_TYPE=admin_token OS_TOKEN=me:demo OS_ENDPOINT={endpoint}"
        ),
    };
    format!("{text}\n{login}\n  openstack volume create --size 1 first\n\n")
}
