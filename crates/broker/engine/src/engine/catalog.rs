//! The users and vhosts of a running engine, and edits to them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use arneb_auth::{Claim, Directory, Edit, EditError, LoginError, User, VhostSpec};
use arneb_core::{Announcement, JournalPace, Vhost};
use arneb_format::{Change, FormatLevel};
use parking_lot::RwLockReadGuard;

use crate::{Engine, Error, VhostHandle, herald};

/// Has a handle for each vhost of its directory, and no other
pub(crate) struct Catalog {
    /// Copied for an edit only while somebody still looks at it
    pub(crate) directory: Arc<Directory>,
    pub(crate) vhosts: BTreeMap<Arc<str>, Arc<VhostHandle>>,
    pub(crate) level: FormatLevel,
    /// Deleted vhosts, until the monitor has emptied them
    departed: Vec<Arc<VhostHandle>>,
}

impl Default for Catalog {
    fn default() -> Self {
        let (directory, vhosts, departed) = Default::default();
        Self { directory, vhosts, level: FormatLevel::OLDEST, departed }
    }
}

impl Engine {
    pub(crate) fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.0.catalog.read()
    }

    /// One vhost
    pub fn vhost(&self, name: &str) -> Option<Arc<VhostHandle>> {
        self.catalog().vhosts.get(name).cloned()
    }

    /// Every vhost, in the order of their names
    pub fn vhosts(&self) -> Vec<Arc<VhostHandle>> {
        self.catalog().vhosts.values().cloned().collect()
    }

    /// Begins or ends the tracing of a vhost. As in RabbitMQ that is not stored, so it ends with this engine
    pub fn set_tracing(&self, vhost: &VhostHandle, is_on: bool) {
        vhost.set_tracing(is_on.then(|| self.node_name().into()));
    }

    /// The users, vhosts and permissions as they are now
    pub fn directory(&self) -> Arc<Directory> {
        self.catalog().directory.clone()
    }

    pub(crate) fn departed_vhosts(&self) -> Vec<Arc<VhostHandle>> {
        self.catalog().departed.clone()
    }

    pub(crate) fn forget_departed(&self, vhost: &Arc<VhostHandle>) {
        self.0.catalog.write().departed.retain(|other| !Arc::ptr_eq(other, vhost));
    }

    /// Checks a password, for a client at the address `from`
    pub fn log_in(
        &self,
        name: &str,
        password: &[u8],
        from: IpAddr,
    ) -> Result<Arc<User>, LoginError> {
        let user = self.authenticate(name, Some(password));
        let user = user.ok_or(LoginError::BadCredentials)?;
        self.check_origin(name, from).map(|()| user)
    }

    /// What a client says, for [`Config::authority`](crate::Config::authority) to rule on
    pub fn claim(&self, name: &str, password: Option<&[u8]>) -> Claim {
        Claim {
            name: name.into(),
            password: password.map(Box::from),
            is_internal_login: self.authenticate(name, password).is_some(),
        }
    }

    /// With no password, a certificate has shown the name
    fn authenticate(&self, name: &str, password: Option<&[u8]>) -> Option<Arc<User>> {
        let user = self.directory().user(name).cloned()?;
        let verifies = |it| user.password.as_ref().is_some_and(|hash| hash.verify(it));
        password.is_none_or(verifies).then_some(user)
    }

    /// Checks that a user may connect from the address `from`
    pub fn check_origin(&self, name: &str, from: IpAddr) -> Result<(), LoginError> {
        let is_confined = self.config().loopback_users.iter().any(|user| user == name);
        if is_confined && !from.to_canonical().is_loopback() {
            Err(LoginError::NotLoopback)
        } else {
            Ok(())
        }
    }

    /// Makes the edits that `plan` returns, with nothing in between, and waits until they are durable
    ///
    /// They are made in order, and stop at the first that is refused. To make all or none, have
    /// `plan` try them on a clone.
    pub async fn edit<T, E: From<EditError>>(
        &self,
        plan: impl FnOnce(&Directory) -> Result<(Vec<Edit>, T), E>,
    ) -> Result<T, E> {
        let outcome = self.edit_now(plan);
        self.committed().await;
        outcome
    }

    /// As [`Self::edit`], for a user whom the announcements are to name
    pub async fn edit_as<T, E: From<EditError>>(
        &self,
        actor: &Arc<str>,
        plan: impl FnOnce(&Directory) -> Result<(Vec<Edit>, T), E>,
    ) -> Result<T, E> {
        let outcome = self.make_edits(Some(actor), plan);
        self.committed().await;
        outcome
    }

    /// Refuses every later edit that would change how `user` gets into `vhost`, until a restart
    pub fn reserve_login(&self, user: &str, vhost: &str) {
        Arc::make_mut(&mut self.0.catalog.write().directory).reserve_login(user, vhost);
    }

    /// As [`Self::edit`], without the wait
    pub fn edit_now<T, E: From<EditError>>(
        &self,
        plan: impl FnOnce(&Directory) -> Result<(Vec<Edit>, T), E>,
    ) -> Result<T, E> {
        self.make_edits(None, plan)
    }

    fn make_edits<T, E: From<EditError>>(
        &self,
        actor: Option<&Arc<str>>,
        plan: impl FnOnce(&Directory) -> Result<(Vec<Edit>, T), E>,
    ) -> Result<T, E> {
        let (shared, gate) = (self.shared(), self.shared().gate.read());
        let mut catalog = self.0.catalog.write();
        let (mut edits, answer) = plan(&catalog.directory)?;
        let (mut made_count, departed_count) = (0, catalog.departed.len());
        let outcome = edits.iter().try_for_each(|edit| {
            let news = self.announces().then(|| herald::of_edit(edit, &catalog.directory));
            self.apply(&mut catalog, edit.clone(), *gate, true)?;
            for announcement in news.into_iter().flatten() {
                self.announce(|| Announcement { actor: actor.cloned(), ..announcement });
            }
            made_count += 1;
            Ok::<_, EditError>(())
        });
        edits.truncate(made_count);
        if !edits.is_empty() {
            // Under the log's lock, so that no change of a deleted vhost comes after its deletion.
            shared.log.append(Change::Directory(edits.clone()), &shared.pressure, || {
                catalog.departed[departed_count..].iter().for_each(|vhost| vhost.delete());
                true
            });
            shared.commit.handle_append(&shared.bells);
            shared.bells.monitor.ring();
            shared.bulletins.post_edit();
        }
        for connection in self.roster().values() {
            if edits.contains(&Edit::DeleteUser(connection.user.clone())) {
                connection.close(&format!("user '{}' is deleted", connection.user));
            } else if edits.iter().any(|it| it.concerns(&connection.user, connection.vhost.name()))
            {
                connection.doorbell.ring_for_rights();
            }
        }
        outcome.map(|()| answer).map_err(E::from)
    }

    /// Applies an edit that is in the journal already
    pub(crate) fn replay(&self, edit: Edit) -> Result<(), EditError> {
        let (gate, mut catalog) = (self.shared().gate.read(), self.0.catalog.write());
        let departed_count = catalog.departed.len();
        self.apply(&mut catalog, edit, *gate, false)?;
        catalog.departed[departed_count..].iter().for_each(|vhost| vhost.delete());
        Ok(())
    }

    fn apply(
        &self,
        catalog: &mut Catalog,
        edit: Edit,
        snapshot_count: u64,
        starts_vhost: bool,
    ) -> Result<(), EditError> {
        Arc::make_mut(&mut catalog.directory).apply(edit.clone())?;
        match edit {
            Edit::PutVhost(spec) => {
                let config = self.vhost_config(&spec);
                if let Some(vhost) = catalog.vhosts.get(&spec.name) {
                    vhost.configure(config);
                    return Ok(());
                }
                let shared = self.0.shared.clone();
                // The event exchange is journalled, so it has to wait for the first turn's `config`.
                let first = arneb_core::Config { has_event_exchange: false, ..config };
                let mut vhost = Vhost::new(&spec.name, first, shared.pressure.ledger.clone());
                if starts_vhost {
                    vhost.begin_turn(shared.now(), JournalPace::KeepingUp);
                    vhost.start(true);
                }
                let vhost =
                    VhostHandle::new(vhost, config, snapshot_count, shared, self.observer());
                catalog.vhosts.insert(spec.name.clone(), vhost);
            }
            Edit::DeleteVhost(name) => catalog.departed.extend(catalog.vhosts.remove(&name)),
            _ => {}
        }
        Ok(())
    }

    /// What may be stored now. A request that would store something newer must be refused
    pub fn format_level(&self) -> FormatLevel {
        self.catalog().level
    }

    /// Allows what `level` adds to the format from now on, unless that is allowed already
    ///
    /// Every member of the cluster must be able to read it. A level never falls.
    pub fn raise_format_level(&self, level: FormatLevel) {
        let (_gate, mut catalog) = (self.shared().gate.read(), self.0.catalog.write());
        if level > catalog.level {
            catalog.level = level;
            self.shared().append(Change::Level(level));
        }
    }

    /// Takes up a level that is in the journal already
    pub(crate) fn replay_level(&self, found: FormatLevel) -> Result<(), Error> {
        let max = self.config().internals.format_level;
        if found > max {
            return Err(Error::NewerLevel { found, max });
        }
        self.0.catalog.write().level = found;
        Ok(())
    }

    /// Has every vhost take up [`Self::vhost_config`] as that is now
    pub(crate) fn reconfigure_vhosts(&self) {
        let catalog = self.catalog();
        for spec in catalog.directory.vhosts() {
            catalog.vhosts[&spec.name].configure(self.vhost_config(spec));
        }
    }

    /// What a vhost with this description is configured with
    pub(crate) fn vhost_config(&self, spec: &VhostSpec) -> arneb_core::Config {
        let queue_count_max = arneb_core::Config::default().queue_count_max;
        arneb_core::Config {
            default_queue_type: spec.default_queue_type,
            relaxes_redeclaration: self.config().relaxes_redeclaration,
            queue_count_max: spec
                .limits
                .queues
                .map_or(queue_count_max, |max| max.min(queue_count_max as u64) as usize),
            consumer_timeout_ms: self
                .config()
                .consumer_timeout
                .map(|timeout| timeout.as_millis() as u64),
            run_bytes_max: self.0.segment_bytes,
            front_bytes_max: self.shared().pressure.budget.front_bytes_max,
            transaction_bytes_max: self.shared().pressure.budget.transaction_bytes_max,
            seen_count_max: self.shared().pressure.budget.seen_count_max,
            mark_count_max: self.shared().pressure.budget.seen_count_max,
            retained_bytes_max: self.shared().pressure.budget.retained_bytes_max,
            announces: self.announces(),
            has_event_exchange: self.announces() && *spec.name == self.config().event_vhost,
            is_replicated: self.shared().commit.is_replicated(),
            work_per_turn: self.config().internals.work_per_turn,
        }
    }
}
