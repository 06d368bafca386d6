//! Lets a client into a vhost, within the limits of its user and of the vhost.

use std::sync::Arc;
use std::task::Waker;

use arneb_auth::{Directory, Grants, Principal};
use arneb_core::{ChangeNumber, Identity, Party};
use litemap::LiteMap;

use super::{Account, Client, Doorbell, Failure, Numbering, Proxied};
use crate::signal::WaiterId;
use crate::{Connection, Engine, Profile};

impl Engine {
    /// Opens a vhost for a user who has logged in. `task` is woken when there is reason to poll
    pub fn open(
        &self,
        who: impl Into<Principal>,
        vhost: &str,
        profile: Arc<Profile>,
        proxied: Option<Proxied>,
        task: Waker,
    ) -> Result<Client, Failure> {
        let who = who.into();
        let mut client = self.connect(&who, vhost, Some(&profile), task)?;
        client.numbering = proxied.map(|proxied| Numbering::new(proxied).into());
        client.enter_roster(&who, profile, proxied).map(|()| client)
    }

    /// Opens a vhost for a part of the broker itself, such as a shovel
    ///
    /// As a visit, it is not listed and owns no queue, and no edit wakes it: call
    /// [`Client::review_rights`] whenever [`Self::edit_count`] has risen.
    pub fn open_unlisted(
        &self,
        who: &Principal,
        vhost: &str,
        task: Waker,
    ) -> Result<Client, Failure> {
        self.connect(who, vhost, None, task)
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
        let grants = grants(&self.directory(), who, handle.name(), None)?;
        let party =
            profile.map(|it| Party::new(it.client_properties.as_table(), it.endpoints.peer));
        let identity = Identity {
            user: grants.as_ref().map(|it| it.user().name.clone()).unwrap_or_default(),
            connection_name: profile.map(Profile::connection_name).unwrap_or_default().into(),
        };
        let actor = grants.as_ref().map(|_| identity.user.clone());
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
            inquiry: None,
            actor,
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
            predecessor: None,
            last_change: ChangeNumber::NONE,
            has_stalled_consumers: false,
        })
    }
}

/// `None` for the operator. Refuses a user whose password has changed since its login
pub(super) fn grants(
    directory: &Directory,
    who: &Principal,
    vhost: &Arc<str>,
    client_id: Option<&str>,
) -> Result<Option<Grants>, Failure> {
    let (grants, name) = match who {
        Principal::User(user) => {
            let grants = directory.grants_as(&user.name, vhost, client_id);
            (grants.filter(|it| it.user().password == user.password), &user.name)
        }
        Principal::Outsider(pass) => (Grants::of_pass(pass, vhost), &pass.user),
        Principal::Operator => return Ok(None),
    };
    grants.map(Some).ok_or_else(|| Failure::NoAccess { vhost: vhost.clone(), user: name.clone() })
}

impl Client {
    fn enter_roster(
        &mut self,
        who: &Principal,
        profile: Arc<Profile>,
        proxied: Option<Proxied>,
    ) -> Result<(), Failure> {
        // Held until the connection is listed, so that no edit can pass it by.
        let (catalog, vhost) = (self.engine.catalog(), self.vhost.name().clone());
        let spec = catalog.directory.vhost(&vhost).filter(|_| !self.vhost.is_deleted());
        let vhost_max = spec.ok_or_else(|| Failure::NoVhost((*vhost).into()))?.limits.connections;
        self.grants = grants(&catalog.directory, who, &vhost, profile.client_id.as_deref())?;
        let user_max = self.grants.as_ref().and_then(|it| it.user().limits.connections);
        let user = self.actor.clone().unwrap_or_default();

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
            expires_at: self.expires_at().into(),
            channel_count: 0.into(),
            owes_reading: false.into(),
            confirm_counts: Default::default(),
            succession: Default::default(),
        });
        self.predecessor = roster.claim_client_id(&connection)?;
        if is_new {
            let node = self.engine.node_name();
            self.engine.announce(|| connection.announcement("connection.created", node));
        }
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
        let left = self.connection.as_ref().and_then(|_| self.engine.roster().remove(self.id));
        if let Some(connection) = left.filter(|_| !self.is_left_behind()) {
            let node = self.engine.node_name();
            self.engine.announce(|| connection.announcement("connection.closed", node));
        }
    }
}
