//! `arneb up`: the broker and the whole volume service in one process.

use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Result, ensure};
use arneb_auth::{Edit, EditError, HashAlgorithm, PasswordHash, Permission, User, VhostSpec};
use arneb_core::Pattern;
use arneb_engine::Engine;
use arneb_rpc::Transport;
use arneb_settings::value::address;
use arneb_volume::{Backbone, BoundApi, DatabaseUrl, Name, Scheduler};

use crate::{broker, daemon, volume};

/// Of its own, so that a real Cinder on `/` never shares the service's queues
const VHOST: &str = "volume";
const USER: &str = "arneb-volume";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    broker: broker::Settings,
    #[command(flatten)]
    volume: Volumes,
    #[command(flatten)]
    daemon: daemon::Args,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Volumes")]
struct Volumes {
    /// Where Cinder's Block Storage API is served
    #[arg(id = "volume.api", long = "volume-api", value_name = "ADDRESS")]
    #[arg(default_value = volume::API_ADDRESS, value_parser = address)]
    api: SocketAddr,
    /// The backends' host. It is not the machine's name, which may change while volumes last
    #[arg(id = "volume.host", long = "host", value_name = "NAME", default_value = "arneb")]
    host: Name,
    #[command(flatten)]
    access: volume::Access,
    #[command(flatten)]
    storage: volume::Storage,
    #[command(flatten)]
    notifications: volume::Notifications,
}

pub(crate) fn run(args: Args) -> Result<()> {
    daemon::run(&args.daemon, async {
        let signal = daemon::stop_signal()?;
        // What can be refused is refused before the data folder is touched.
        args.volume.storage.backends()?;
        ensure!(
            args.broker.default_user() != Some(USER),
            "default_user cannot be {USER}, which is the volume service's own user"
        );
        let (api, _reloader) = args.volume.access.bind_api(args.volume.api, "--volume-api").await?;
        let mut node = broker::Node::start(&args.broker).await?;
        let amqp = match node.addresses.amqp.first() {
            Some(&address) => reachable(address),
            None => node.server.listen((Ipv4Addr::LOCALHOST, 0).into())?,
        };
        let (engine, addresses) = (node.server.engine().clone(), node.addresses.clone());
        let transport = own_transport(&engine, amqp).await;
        let serve =
            async { serve_volumes(&args, api, transport?, &engine, &addresses, signal).await };
        // The broker stops last, and cleanly even if the volume service could not start.
        let mut outcome = Ok(());
        node.run_until(async { outcome = serve.await }).await?;
        outcome
    })
}

async fn serve_volumes(
    args: &Args,
    api: BoundApi,
    transport: Transport,
    engine: &Engine,
    addresses: &broker::Addresses,
    signal: impl Future<Output = ()>,
) -> Result<()> {
    let Volumes { host, access, storage, notifications, .. } = &args.volume;
    let data_dir = &args.broker.data_dir;
    let database = DatabaseUrl::sqlite(data_dir.join("volume.db"));
    let backbone = Backbone::open(&database, transport.clone()).await?;
    let backbone = notifications.apply(backbone, &transport)?;

    // The API answers last, so that the very first create finds every backend.
    backbone.reset_host(host).await?;
    let scheduler = Scheduler::start(&backbone, host).await?;
    let free_bytes_min = engine.config().disk_free_bytes_min;
    let nodes = volume::start_nodes(&backbone, host, data_dir, storage, free_bytes_min).await?;
    let (volume_api, api) = (api.address(), api.serve(&backbone));

    addresses.announce(&args.broker, Some(volume_api));
    // A closed standard output is no reason to stop serving.
    _ = io::stdout().write_all(greeting(addresses, volume_api, access).as_bytes());

    signal.await;
    api.stop().await;
    tokio::join!(volume::stop_nodes(nodes), scheduler.stop());
    backbone.close().await;
    Ok(())
}

/// Returns the service's way to the broker, with a password that lasts as long as the process
async fn own_transport(engine: &Engine, address: SocketAddr) -> Result<Transport> {
    let password = uuid::Uuid::new_v4().simple().to_string();
    admit(engine, &password).await?;
    engine.reserve_login(USER, VHOST);
    Ok(Transport::new(&format!("rabbit://{USER}:{password}@{address}/{VHOST}"))?)
}

/// Makes the user, and at the first start the vhost, which administrators may then look into
async fn admit(engine: &Engine, password: &str) -> Result<(), EditError> {
    let password = Some(PasswordHash::new(HashAlgorithm::default(), password.as_bytes()));
    let user = User { name: USER.into(), password, ..User::default() };
    let planned = engine.edit(|directory| {
        let mut admitted = vec![Arc::clone(&user.name)];
        let mut edits = vec![Edit::PutUser(Arc::new(user))];
        if directory.vhost(VHOST).is_none() {
            let description = "Arneb's volume service".into();
            let vhost = VhostSpec { name: VHOST.into(), description, ..VhostSpec::default() };
            edits.push(Edit::PutVhost(Arc::new(vhost)));
            let administrators = directory.users().filter(|it| it.has_tag("administrator"));
            admitted.extend(administrators.map(|it| Arc::clone(&it.name)));
        }
        for user in admitted {
            let all = Pattern::new(".*")?;
            let (vhost, configure, write, read) = (VHOST.into(), all.clone(), all.clone(), all);
            edits.push(Edit::PutPermission(Arc::new(Permission {
                user,
                vhost,
                configure,
                write,
                read,
            })));
        }
        Ok((edits, ()))
    });
    planned.await
}

/// Where this machine reaches a listener
fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => address,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}

fn greeting(broker: &broker::Addresses, api: SocketAddr, access: &volume::Access) -> String {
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
    let login = match access.keystone {
        Some(_) => {
            format!("With your OS_* variables, and {endpoint} as block-storage in the catalog:\n")
        }
        None => format!(
            "Next, in another terminal:\n\n  \
             export OS_AUTH_TYPE=admin_token OS_TOKEN=me:demo OS_ENDPOINT={endpoint}"
        ),
    };
    format!("{text}\n{login}\n  openstack volume create --size 1 first\n\n")
}
