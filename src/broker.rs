//! `arneb broker`

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use arneb_broker::{Config, Server};
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where AMQP clients connect
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:5672")]
    listen: SocketAddr,
    /// Where the management API is served
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:15672")]
    http: SocketAddr,
    /// Where queues, messages and users are kept
    #[arg(long, value_name = "DIR", default_value = "arneb-data")]
    data_dir: PathBuf,
    /// The threads that serve connections; by default half the cores
    #[arg(long, value_name = "COUNT")]
    threads: Option<std::num::NonZeroUsize>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    rlimit_to_hard_limit();
    let threads =
        args.threads.map_or(std::thread::available_parallelism()?.get().div_ceil(2), Into::into);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    runtime.block_on(async {
        let [mut terminate, mut interrupt] =
            [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        let mut server = Server::open(&args.data_dir, Config::default())?;
        let amqp = server.listen(args.listen)?;
        info!(%amqp, data_dir = ?args.data_dir, "ready");
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        server.run_until(stop).await?;
        info!("stopped");
        Ok(())
    })
}

/// The usual soft limit of 1024 open files is there for programs that use `select`
fn rlimit_to_hard_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    // With the lower limit the broker still works, for fewer clients.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
