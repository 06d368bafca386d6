//! The users and vhosts of a running broker, and edits to them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::{Arc, RwLockReadGuard};

use arneb_core::Vhost;

use crate::storage::Change;
use crate::{Broker, Directory, Edit, EditError, Host, LoginError, User, VhostSpec};

/// Has a host for each vhost of its directory, and no other
#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) directory: Directory,
    pub(crate) hosts: BTreeMap<Arc<str>, Arc<Host>>,
}

struct DirectoryGuard<'a>(RwLockReadGuard<'a, Catalog>);

impl Deref for DirectoryGuard<'_> {
    type Target = Directory;

    fn deref(&self) -> &Directory {
        &self.0.directory
    }
}

impl Broker {
    pub(crate) fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.0.catalog.read().expect("no editor panics")
    }

    /// One vhost
    pub fn host(&self, name: &str) -> Option<Arc<Host>> {
        self.catalog().hosts.get(name).cloned()
    }

    /// Every vhost, in the order of their names
    pub fn hosts(&self) -> Vec<Arc<Host>> {
        self.catalog().hosts.values().cloned().collect()
    }

    /// The users, vhosts and permissions
    ///
    /// Edits wait while this is held. Call no other method of the broker meanwhile, and do not
    /// call this one during a [`Turn`](crate::Turn).
    pub fn directory(&self) -> impl Deref<Target = Directory> {
        DirectoryGuard(self.catalog())
    }

    /// Checks a password, for a client at the address `from`
    pub fn log_in(
        &self,
        name: &str,
        password: &[u8],
        from: IpAddr,
    ) -> Result<Arc<User>, LoginError> {
        let user = self.directory().user(name).cloned();
        let user =
            user.filter(|user| user.password.as_ref().is_some_and(|hash| hash.verify(password)));
        let user = user.ok_or(LoginError::BadCredentials)?;
        self.check_origin(name, from).map(|()| user)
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

    /// Refuses every later edit that would change how `user` gets into `vhost`, until a restart
    pub fn reserve_login(&self, user: &str, vhost: &str) {
        let mut catalog = self.0.catalog.write().expect("no editor panics");
        catalog.directory.reserved = Some((user.into(), vhost.into()));
    }

    pub(crate) fn edit_now<T, E: From<EditError>>(
        &self,
        plan: impl FnOnce(&Directory) -> Result<(Vec<Edit>, T), E>,
    ) -> Result<T, E> {
        let mut catalog = self.0.catalog.write().expect("no editor panics");
        let (mut edits, answer) = plan(&catalog.directory)?;
        let mut made_count = 0;
        let outcome = edits.iter().try_for_each(|edit| {
            let new_host = self.apply(&mut catalog, edit.clone())?;
            new_host.inspect(|host| host.turn().start(true));
            made_count += 1;
            Ok(())
        });
        edits.truncate(made_count);
        for peer in self.peers().open.values() {
            if edits.contains(&Edit::DeleteUser(peer.user.clone())) {
                peer.close(&format!("user '{}' is deleted", peer.user));
            } else if edits.iter().any(|edit| edit.concerns(&peer.user, peer.host.name())) {
                peer.review_rights();
            }
        }
        if !edits.is_empty() {
            self.shared().log.append(Change::Directory(edits.into()), &self.shared().pressure);
            self.shared().ring_for_changes();
        }
        outcome.map(|()| answer).map_err(|error: EditError| error.into())
    }

    /// Applies an edit that is in the journal already
    pub(crate) fn replay(&self, edit: Edit) -> Result<(), EditError> {
        self.apply(&mut self.0.catalog.write().expect("no editor panics"), edit).map(drop)
    }

    /// Returns the host that the edit made, which has yet to be started
    fn apply(&self, catalog: &mut Catalog, edit: Edit) -> Result<Option<Arc<Host>>, EditError> {
        catalog.directory.apply(edit.clone())?;
        match edit {
            Edit::PutVhost(spec) => match catalog.hosts.get(&spec.name) {
                Some(host) => host.turn().configure(self.vhost_config(&spec)),
                None => {
                    let host = Host::new(
                        Vhost::new(&spec.name, self.vhost_config(&spec)),
                        self.0.shared.clone(),
                        self.observer(),
                    );
                    catalog.hosts.insert(spec.name.clone(), host.clone());
                    return Ok(Some(host));
                }
            },
            Edit::DeleteVhost(name) => {
                _ = catalog.hosts.remove(&name).inspect(|host| host.delete())
            }
            _ => {}
        }
        Ok(None)
    }

    /// What a vhost with this description is configured with
    pub fn vhost_config(&self, spec: &VhostSpec) -> arneb_core::Config {
        let queue_count_max = arneb_core::Config::default().queue_count_max;
        arneb_core::Config {
            default_queue_type: spec.default_queue_type,
            queue_count_max: spec
                .limits
                .queues
                .map_or(queue_count_max, |max| max.min(queue_count_max as u64) as usize),
            consumer_timeout_ms: self
                .config()
                .consumer_timeout
                .map(|timeout| timeout.as_millis() as u64),
            segment_bytes_max: self.0.segment_bytes,
            is_replicated: self.is_replica(),
        }
    }
}
