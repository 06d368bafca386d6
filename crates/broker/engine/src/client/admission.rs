//! Lets a client into a vhost, within the limits of its user and of the vhost.

use std::sync::Arc;
use std::task::Waker;

use arneb_auth::{Directory, Grants, Principal, User};
use arneb_core::{ChangeNumber, Identity, Party};
use litemap::LiteMap;

use super::{Account, Client, Doorbell, Failure, Numbering, Proxied};
use crate::signal::WaiterId;
use crate::{Connection, Engine, Profile};

impl Engine {
    /// Opens a vhost for a user who has logged in. `task` is woken when there is reason to poll
    pub fn open(
        &self,
        user: &Arc<User>,
        vhost: &str,
        profile: Arc<Profile>,
        proxied: Option<Proxied>,
        task: Waker,
    ) -> Result<Client, Failure> {
        let mut client =
            self.connect(&Principal::User(user.clone()), vhost, Some(&profile), task)?;
        client.numbering = proxied.map(|proxied| Numbering::new(proxied).into());
        client.enter_roster(user, profile, proxied).map(|()| client)
    }

    /// A visit has no `profile`
    pub(super) fn connect(
        &self,
        who: &Principal,
        vhost: &str,
        profile: Option<&Profile>,
        task: Waker,
    ) -> Result<Client, Failure> {
        let handle = self.vhost(vhost).ok_or_else(|| Failure::NoVhost(vhost.into()))?;
        let grants = match who {
            Principal::User(user) => Some(grants(&self.directory(), user, handle.name())?),
            Principal::Operator => None,
        };
        let party =
            profile.map(|it| Party::new(it.client_properties.as_table(), it.endpoints.peer));
        let identity = Identity {
            user: grants.as_ref().map(|it| it.user().name.clone()).unwrap_or_default(),
            connection_name: profile.map(Profile::connection_name).unwrap_or_default().into(),
        };
        let doorbell = Arc::new(Doorbell::new(task));
        let waker = Waker::from(doorbell.clone());
        let mut turn = handle.turn("opening a connection");
        let key = turn.connect(waker.clone());
        turn.introduce(key, party.unwrap_or_default());
        turn.identify(key, identity);
        drop(turn);
        Ok(Client {
            engine: self.clone(),
            is_replicated: self.shared().commit.is_replicated(),
            vhost: handle,
            key: Some(key),
            grants,
            connection: None,
            id: WaiterId::new(),
            account: Account::with_doorbell(self.clone(), doorbell.clone()),
            doorbell,
            waker,
            queue: Default::default(),
            channels: LiteMap::with_capacity(1),
            confirming: Vec::new(),
            held: Default::default(),
            pacing: Default::default(),
            numbering: None,
            last_change: ChangeNumber::NONE,
            has_stalled_consumers: false,
        })
    }
}

/// Refuses a user whose password has changed since its login
fn grants(directory: &Directory, user: &User, vhost: &Arc<str>) -> Result<Grants, Failure> {
    let grants =
        directory.grants(&user.name, vhost).filter(|it| it.user().password == user.password);
    grants.ok_or_else(|| Failure::NoAccess { vhost: vhost.clone(), user: user.name.clone() })
}

impl Client {
    fn enter_roster(
        &mut self,
        user: &User,
        profile: Arc<Profile>,
        proxied: Option<Proxied>,
    ) -> Result<(), Failure> {
        // Held until the connection is listed, so that no edit can pass it by.
        let (catalog, vhost) = (self.engine.catalog(), self.vhost.name().clone());
        let spec = catalog.directory.vhost(&vhost).filter(|_| !self.vhost.is_deleted());
        let vhost_max = spec.ok_or_else(|| Failure::NoVhost((*vhost).into()))?.limits.connections;
        let user = self.grants.insert(grants(&catalog.directory, user, &vhost)?).user();
        let (user_max, user) = (user.limits.connections, user.name.clone());

        let mut roster = self.engine.roster();
        if self.engine.is_stopping() {
            return Err(Failure::Forced(Engine::STOPPING.into()));
        }
        let connected_at = proxied.and_then(|proxied| proxied.connected_at);
        let is_new = connected_at.is_none();
        let node_max = self.engine.config().node_connection_count_max;
        if let Some(max) = node_max.filter(|&max| is_new && roster.count_beside(&profile) >= max) {
            return Err(Failure::NodeLimit { max });
        }
        if let Some(max) = vhost_max.filter(|&max| is_new && roster.count_in(&vhost) >= max) {
            return Err(Failure::VhostLimit { vhost, user, max });
        }
        if let Some(max) = user_max.filter(|&max| is_new && roster.count_of(&user) >= max) {
            return Err(Failure::UserLimit { user, max });
        }
        self.account.profile = Some(profile.clone());
        let connection = Arc::new(Connection {
            profile,
            user,
            vhost: self.vhost.clone(),
            key: self.key.expect("it has just connected"),
            connected_at: connected_at.unwrap_or_else(|| self.engine.shared().clock.wall_now()),
            is_proxied: proxied.is_some(),
            doorbell: self.doorbell.clone(),
            channel_count: 0.into(),
            owes_reading: false.into(),
            confirm_counts: Default::default(),
        });
        roster.insert(self.id, self.connection.insert(connection).clone());
        Ok(())
    }

    /// Counts one more channel, unless it `is_limited` and its user or its node has as many as it may
    pub(super) fn count_new_channel(&self, is_limited: bool) -> Result<(), Failure> {
        let Some((connection, grants)) = self.connection.as_ref().zip(self.grants.as_ref()) else {
            return Ok(());
        };
        let (user, mut roster) = (grants.user(), self.engine.roster());
        let node_max = self.engine.config().node_channel_count_max.filter(|_| is_limited);
        if let Some(max) =
            node_max.filter(|&max| roster.channel_count_beside(&connection.profile) >= max)
        {
            return Err(Failure::NodeChannelLimit { max });
        }
        match user
            .limits
            .channels
            .filter(|&max| is_limited && roster.channel_count_of(&user.name) >= max)
        {
            Some(max) => Err(Failure::ChannelLimit { user: user.name.clone(), max }),
            None => {
                roster.set_channel_count(connection, self.channels.len() as u64 + 1);
                Ok(())
            }
        }
    }

    pub(super) fn recount_channels(&self) {
        if let Some(connection) = &self.connection {
            self.engine.roster().set_channel_count(connection, self.channels.len() as u64);
        }
    }

    pub(super) fn leave_roster(&mut self) {
        if self.connection.is_some() {
            self.engine.roster().remove(self.id);
        }
    }
}
