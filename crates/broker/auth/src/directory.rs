//! All that is durable and belongs to no one vhost's inside.

use std::collections::BTreeMap;
use std::sync::Arc;

use arneb_core::PatternError;

use super::{
    Edit, Grants, Parameter, ParameterKey, Permission, Session, SessionKey, TopicPermission, User,
    VhostSpec,
};

/// As long as a name on the wire
const NAME_BYTES_MAX: usize = 255;
/// Of users, of vhosts, of parameters, and of global parameters
const COUNT_MAX: usize = 100_000;

/// Why an [`Edit`] is refused
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    /// A permission names a user that does not exist
    #[error("no such user: {0}")]
    NoSuchUser(Arc<str>),
    /// A permission names a vhost that does not exist
    #[error("no such vhost: {0}")]
    NoSuchVhost(Arc<str>),
    /// No client could send the name
    #[error("the name of a {0} must have 1 to {NAME_BYTES_MAX} bytes")]
    BadName(&'static str),
    /// A topic permission's pattern does not compile
    #[error(transparent)]
    BadPattern(#[from] PatternError),
    /// The vhost must first lose its protection
    #[error("vhost '{0}' is protected from deletion")]
    Protected(Arc<str>),
    /// It would cut off a service that runs inside the broker's process
    #[error("this process's own service needs the user '{0}' and its vhost '{1}' as they are")]
    Reserved(Arc<str>, Arc<str>),
    /// There are too many already
    #[error("the limit of {COUNT_MAX} {0}s is reached")]
    TooMany(&'static str),
}

type UserAndVhost = (Arc<str>, Arc<str>);

/// Users with their sessions, vhosts, permissions and parameters. Listings are in the order of their names
#[derive(Clone, Debug, Default)]
pub struct Directory {
    users: BTreeMap<Arc<str>, Arc<User>>,
    vhosts: BTreeMap<Arc<str>, Arc<VhostSpec>>,
    permissions: BTreeMap<UserAndVhost, Arc<Permission>>,
    /// By exchange, and never empty
    topic_permissions: BTreeMap<UserAndVhost, BTreeMap<Arc<str>, Arc<TopicPermission>>>,
    global_parameters: BTreeMap<Arc<str>, Arc<str>>,
    parameters: BTreeMap<ParameterKey, Arc<Parameter>>,
    sessions: BTreeMap<SessionKey, Session>,
    /// The login that no edit may affect. It is not stored
    reserved: Option<UserAndVhost>,
}

impl Directory {
    /// Every user
    pub fn users(&self) -> impl Iterator<Item = &Arc<User>> {
        self.users.values()
    }

    /// One user
    pub fn user(&self, name: &str) -> Option<&Arc<User>> {
        self.users.get(name)
    }

    /// Every session, also those that are too old to be used
    pub fn sessions(&self) -> impl Iterator<Item = &Session> + Clone {
        self.sessions.values()
    }

    /// One session
    pub fn session(&self, key: &SessionKey) -> Option<&Session> {
        self.sessions.get(key)
    }

    /// Every vhost
    pub fn vhosts(&self) -> impl Iterator<Item = &Arc<VhostSpec>> {
        self.vhosts.values()
    }

    /// One vhost
    pub fn vhost(&self, name: &str) -> Option<&Arc<VhostSpec>> {
        self.vhosts.get(name)
    }

    /// Every permission
    pub fn permissions(&self) -> impl Iterator<Item = &Arc<Permission>> {
        self.permissions.values()
    }

    /// What lets `user` into `vhost`
    pub fn permission(&self, user: &str, vhost: &str) -> Option<&Arc<Permission>> {
        self.permissions.get(&(user.into(), vhost.into()))
    }

    /// Every topic permission
    pub fn topic_permissions(&self) -> impl Iterator<Item = &Arc<TopicPermission>> {
        self.topic_permissions.values().flat_map(BTreeMap::values)
    }

    /// Every global parameter, with its value as JSON
    pub fn global_parameters(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<str>)> {
        self.global_parameters.iter()
    }

    /// The value of a global parameter, as JSON
    pub fn global_parameter(&self, name: &str) -> Option<&Arc<str>> {
        self.global_parameters.get(name)
    }

    /// Every vhost's parameters
    pub fn parameters(&self) -> impl Iterator<Item = &Arc<Parameter>> {
        self.parameters.values()
    }

    /// The parameters of one vhost
    pub fn parameters_of(&self, vhost: &str) -> impl Iterator<Item = &Arc<Parameter>> {
        let first = ParameterKey { vhost: vhost.into(), component: "".into(), name: "".into() };
        self.parameters.range(first..).map(|it| it.1).take_while(move |it| *it.key.vhost == *vhost)
    }

    /// One parameter
    pub fn parameter(&self, key: &ParameterKey) -> Option<&Arc<Parameter>> {
        self.parameters.get(key)
    }

    /// What `user` may do in `vhost`, or `None` if it may not enter
    pub fn grants(&self, user: &str, vhost: &str) -> Option<Grants> {
        self.grants_as(user, vhost, None)
    }

    /// The same for a client of MQTT, whose id a topic permission may name
    pub fn grants_as(&self, user: &str, vhost: &str, client_id: Option<&str>) -> Option<Grants> {
        let topics = self
            .topic_permissions
            .get(&(user.into(), vhost.into()))
            .into_iter()
            .flat_map(BTreeMap::values);
        Grants::new(
            self.user(user)?.clone(),
            self.permission(user, vhost)?.clone(),
            topics,
            client_id,
        )
    }

    /// Refuses from now on every edit that would change how `user` gets into `vhost`
    pub fn reserve_login(&mut self, user: &str, vhost: &str) {
        self.reserved = Some((user.into(), vhost.into()));
    }

    /// The user and the vhost of [`Self::reserve_login`]
    pub fn reserved_login(&self) -> Option<(&str, &str)> {
        self.reserved.as_ref().map(|(user, vhost)| (&**user, &**vhost))
    }

    /// Makes a change to this copy alone, which is how several can be tried before any is made
    pub fn apply(&mut self, edit: Edit) -> Result<(), EditError> {
        if let Some((user, vhost)) = &self.reserved
            && edit.concerns(user, vhost)
        {
            return Err(EditError::Reserved(user.clone(), vhost.clone()));
        }
        match edit {
            Edit::PutUser(user) => self.put_user(user)?,
            Edit::DeleteUser(name) => {
                self.users.remove(&name);
                self.sessions.retain(|_, session| session.user != name);
                self.forget_permissions(|(user, _)| *user == name);
            }
            Edit::PutVhost(vhost) => put(&mut self.vhosts, vhost.name.clone(), vhost, "vhost")?,
            Edit::DeleteVhost(name) => {
                if self.vhost(&name).is_some_and(|vhost| vhost.is_protected) {
                    return Err(EditError::Protected(name));
                }
                self.vhosts.remove(&name);
                self.parameters.retain(|key, _| key.vhost != name);
                self.forget_permissions(|(_, vhost)| *vhost == name);
            }
            Edit::PutPermission(it) => {
                _ = self.permissions.insert(self.pair(&it.user, &it.vhost)?, it)
            }
            Edit::DeletePermission { user, vhost } => _ = self.permissions.remove(&(user, vhost)),
            Edit::PutTopicPermission(it) => {
                let key = self.pair(&it.user, &it.vhost)?;
                it.compile(None)?;
                self.topic_permissions.entry(key).or_default().insert(it.exchange.clone(), it);
            }
            Edit::DeleteTopicPermission { user, vhost, exchange } => {
                let key = (user, vhost);
                let mut left = self.topic_permissions.remove(&key).unwrap_or_default();
                left.retain(|name, _| exchange.as_ref().is_some_and(|exchange| exchange != name));
                self.topic_permissions.extend((!left.is_empty()).then_some((key, left)));
            }
            Edit::PutGlobalParameter { name, value } => {
                put(&mut self.global_parameters, name, value, "global parameter")?
            }
            Edit::DeleteGlobalParameter(name) => _ = self.global_parameters.remove(&name),
            Edit::PutParameter(parameter) => self.put_parameter(parameter)?,
            Edit::DeleteParameter(key) => _ = self.parameters.remove(&key),
            Edit::PutSession(session) => {
                self.user(&session.user)
                    .ok_or_else(|| EditError::NoSuchUser(session.user.clone()))?;
                self.sessions.insert(session.key, session);
            }
            Edit::DeleteSession(key) => _ = self.sessions.remove(&key),
        }
        Ok(())
    }

    /// The edits that make this directory from an empty one
    pub fn snapshot(&self) -> Vec<Edit> {
        let parameter = |(name, value): (&Arc<str>, &Arc<str>)| Edit::PutGlobalParameter {
            name: name.clone(),
            value: value.clone(),
        };
        (self.users().cloned().map(Edit::PutUser))
            .chain(self.vhosts().cloned().map(Edit::PutVhost))
            .chain(self.permissions().cloned().map(Edit::PutPermission))
            .chain(self.topic_permissions().cloned().map(Edit::PutTopicPermission))
            .chain(self.global_parameters().map(parameter))
            .chain(self.parameters().cloned().map(Edit::PutParameter))
            .chain(self.sessions().cloned().map(Edit::PutSession))
            .collect()
    }

    fn put_user(&mut self, user: Arc<User>) -> Result<(), EditError> {
        if self.user(&user.name).is_some_and(|before| before.password != user.password) {
            self.sessions.retain(|_, session| session.user != user.name);
        }
        put(&mut self.users, user.name.clone(), user, "user")
    }

    fn put_parameter(&mut self, parameter: Arc<Parameter>) -> Result<(), EditError> {
        let key = parameter.key.clone();
        self.vhost(&key.vhost).ok_or_else(|| EditError::NoSuchVhost(key.vhost.clone()))?;
        check_room(&self.parameters, &key, &key.name, "parameter")?;
        self.parameters.insert(key, parameter);
        Ok(())
    }

    fn pair(&self, user: &Arc<str>, vhost: &Arc<str>) -> Result<UserAndVhost, EditError> {
        self.user(user).ok_or_else(|| EditError::NoSuchUser(user.clone()))?;
        self.vhost(vhost).ok_or_else(|| EditError::NoSuchVhost(vhost.clone()))?;
        Ok((user.clone(), vhost.clone()))
    }

    fn forget_permissions(&mut self, is_gone: impl Fn(&UserAndVhost) -> bool) {
        self.permissions.retain(|key, _| !is_gone(key));
        self.topic_permissions.retain(|key, _| !is_gone(key));
    }
}

fn put<T>(
    map: &mut BTreeMap<Arc<str>, T>,
    name: Arc<str>,
    value: T,
    what: &'static str,
) -> Result<(), EditError> {
    check_room(map, &name, &name, what)?;
    map.insert(name, value);
    Ok(())
}

fn check_room<K: Ord, T>(
    map: &BTreeMap<K, T>,
    key: &K,
    name: &str,
    what: &'static str,
) -> Result<(), EditError> {
    if name.is_empty() || name.len() > NAME_BYTES_MAX {
        return Err(EditError::BadName(what));
    }
    if map.len() >= COUNT_MAX && !map.contains_key(key) {
        return Err(EditError::TooMany(what));
    }
    Ok(())
}
