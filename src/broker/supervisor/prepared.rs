//! All that can be checked before the data folder is touched.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arneb_engine::Config;
use arneb_logins::SignIn;

use crate::broker::Setup;
use crate::broker::definitions::Definitions;
use crate::broker::tls::Certificates;

pub(in crate::broker) struct Prepared {
    pub(super) config: Config,
    pub(super) certificates: Certificates,
    pub(super) sign_in: Option<Arc<SignIn>>,
    pub(super) definitions: Option<Definitions>,
    pub(super) suspends_listeners: bool,
}

impl Prepared {
    pub(super) fn new(Setup { broker: settings, cluster, start }: &Setup) -> Result<Self> {
        let has_address =
            settings.listen.iter().chain(&settings.tls.tls_listen).any(|it| it.0.is_some());
        ensure!(has_address, "no client could connect: give an address in listen or tls_listen");
        let definitions = settings.definitions.as_deref().map(Definitions::read).transpose()?;
        let config =
            settings.config(definitions.as_ref().is_some_and(Definitions::may_bring_users))?;
        let backends = settings.backends()?;
        let sign_in = backends.as_ref().and_then(|chain| chain.sign_in());
        let authority = backends.map(|chain| Arc::new(chain) as _);
        let config = Config { node_name: cluster.node_name.map(String::from), authority, ..config };
        let certificates = Certificates::load(settings)?;
        Ok(Self {
            config,
            certificates,
            sign_in,
            definitions,
            suspends_listeners: start.suspend_listeners,
        })
    }
}
