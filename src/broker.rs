//! `arneb broker`

pub(crate) mod cluster;
mod control;
mod definitions;
mod handle;
mod ports;
mod protocols;
pub(crate) mod service_login;
mod settings;
mod supervisor;
mod tls;
mod users;

use std::rc::Rc;

use anyhow::Result;

use crate::{advice, daemon, logging};
pub(crate) use handle::Broker;
pub(crate) use ports::Addresses;
pub(crate) use settings::Settings;
pub(crate) use supervisor::{Serving, supervise};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(crate) setup: Setup,
    #[command(flatten)]
    pub(crate) daemon: daemon::Args,
}

impl Args {
    /// Finds the wrong settings that [`run`] would, and starts nothing
    pub(crate) fn check(&self) -> Result<()> {
        logging::check(&self.daemon.log).map_err(advice::wrong_setting)?;
        // Loading certificates spawns a task. Nothing drives this runtime, so it never runs.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _context = runtime.enter();
        supervisor::check(&self.setup).map(drop)
    }
}

/// All that a start of the broker goes by
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Setup {
    #[command(flatten)]
    pub(crate) broker: Settings,
    #[command(flatten)]
    pub(crate) cluster: cluster::ClusterSettings,
    #[command(flatten)]
    pub(crate) start: supervisor::StartSettings,
}

/// `reload` reads the settings again, for each later start of the broker in this process
pub(crate) fn run(Args { setup, daemon }: Args, reload: impl Fn() -> Result<Args>) -> Result<()> {
    let serve = async |Serving { settings, addresses, end, .. }: Serving<'_>| {
        addresses.announce(settings, None);
        end.await;
        Ok(())
    };
    daemon::run(&daemon, supervise(Rc::new(setup), &|| Ok(Rc::new(reload()?.setup)), serve))
}
