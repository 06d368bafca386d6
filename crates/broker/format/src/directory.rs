//! The stored form of users, vhosts and permissions.

use std::sync::Arc;

use arneb_auth as live;
use arneb_core::Pattern;
use minicbor::{Decode, Encode};
use serde::Deserialize;

use crate::FormatError;
use crate::encoding::{Blob, stored_enum};

stored_enum!(HashAlgorithm of live::HashAlgorithm { 0 => Sha256, 1 => Sha512, 2 => Md5 });
stored_enum!(QueueType of arneb_core::QueueType { 0 => Classic, 1 => Quorum, 2 => Stream });

#[rustfmt::skip]
#[derive(Encode, Decode, Deserialize)]
pub(crate) enum Edit<'a> {
    #[n(0)] PutUser {
        #[b(0)] name: &'a str,
        #[b(1)] #[serde(borrow)] password: Option<Password<'a>>,
        #[b(2)] #[serde(borrow)] tags: Vec<&'a str>,
        #[n(3)] connections_max: Option<u64>,
        #[n(4)] channels_max: Option<u64>,
    },
    #[n(1)] DeleteUser(#[b(0)] &'a str),
    #[n(2)] PutVhost {
        #[b(0)] name: &'a str,
        #[b(1)] description: &'a str,
        #[b(2)] #[serde(borrow)] tags: Vec<&'a str>,
        #[n(3)] default_queue_type: QueueType,
        #[n(4)] is_protected: bool,
        #[n(5)] connections_max: Option<u64>,
        #[n(6)] queues_max: Option<u64>,
    },
    #[n(3)] DeleteVhost(#[b(0)] &'a str),
    #[n(4)] PutPermission {
        #[b(0)] user: &'a str,
        #[b(1)] vhost: &'a str,
        #[b(2)] configure: &'a str,
        #[b(3)] write: &'a str,
        #[b(4)] read: &'a str,
    },
    #[n(5)] DeletePermission { #[b(0)] user: &'a str, #[b(1)] vhost: &'a str },
    #[n(6)] PutTopicPermission {
        #[b(0)] user: &'a str,
        #[b(1)] vhost: &'a str,
        #[b(2)] exchange: &'a str,
        #[b(3)] write: &'a str,
        #[b(4)] read: &'a str,
    },
    #[n(7)] DeleteTopicPermission {
        #[b(0)] user: &'a str,
        #[b(1)] vhost: &'a str,
        #[b(2)] #[serde(borrow)] exchange: Option<&'a str>,
    },
    #[n(8)] PutGlobalParameter { #[b(0)] name: &'a str, #[b(1)] value: &'a str },
    #[n(9)] DeleteGlobalParameter(#[b(0)] &'a str),
    #[n(10)] PutSession {
        #[cbor(n(0), with = "minicbor::bytes")] key: [u8; 32],
        #[b(1)] user: &'a str,
        #[n(2)] began_at: u64,
    },
    #[n(11)] DeleteSession(#[cbor(n(0), with = "minicbor::bytes")] [u8; 32]),
    #[n(12)] PutParameter {
        #[b(0)] #[serde(borrow)] key: ParameterKey<'a>,
        #[b(1)] value: &'a str,
        #[b(2)] #[serde(borrow)] author: Option<&'a str>,
    },
    #[n(13)] DeleteParameter(#[b(0)] #[serde(borrow)] ParameterKey<'a>),
}

#[rustfmt::skip]
#[derive(Encode, Decode, Deserialize)]
pub(crate) struct ParameterKey<'a> {
    #[b(0)] vhost: &'a str,
    #[b(1)] component: &'a str,
    #[b(2)] name: &'a str,
}

impl<'a> From<&'a live::ParameterKey> for ParameterKey<'a> {
    fn from(live::ParameterKey { vhost, component, name }: &'a live::ParameterKey) -> Self {
        Self { vhost, component, name }
    }
}

impl From<ParameterKey<'_>> for live::ParameterKey {
    fn from(ParameterKey { vhost, component, name }: ParameterKey<'_>) -> Self {
        Self { vhost: vhost.into(), component: component.into(), name: name.into() }
    }
}

#[rustfmt::skip]
#[derive(Encode, Decode, Deserialize)]
pub(crate) struct Password<'a> {
    #[n(0)] algorithm: HashAlgorithm,
    #[b(1)] #[serde(borrow)] salted: Blob<'a>,
}

impl<'a> From<&'a live::Edit> for Edit<'a> {
    fn from(edit: &'a live::Edit) -> Self {
        let tags = |tags: &'a [String]| tags.iter().map(String::as_str).collect();
        match edit {
            live::Edit::PutUser(user) => {
                let live::User { name, password, tags: own_tags, limits } = &**user;
                let live::UserLimits { connections: connections_max, channels: channels_max } =
                    *limits;
                let password = password.as_ref().map(|hash| Password {
                    algorithm: hash.algorithm().into(),
                    salted: Blob(hash.as_bytes()),
                });
                Self::PutUser {
                    name,
                    password,
                    tags: tags(own_tags),
                    connections_max,
                    channels_max,
                }
            }
            live::Edit::DeleteUser(name) => Self::DeleteUser(name),
            live::Edit::PutVhost(spec) => {
                let live::VhostSpec {
                    name,
                    description,
                    tags: own_tags,
                    default_queue_type,
                    is_protected,
                    limits,
                } = &**spec;
                let live::VhostLimits { connections: connections_max, queues: queues_max } =
                    *limits;
                Self::PutVhost {
                    name,
                    description,
                    tags: tags(own_tags),
                    default_queue_type: (*default_queue_type).into(),
                    is_protected: *is_protected,
                    connections_max,
                    queues_max,
                }
            }
            live::Edit::DeleteVhost(name) => Self::DeleteVhost(name),
            live::Edit::PutPermission(permission) => {
                let live::Permission { user, vhost, configure, write, read } = &**permission;
                let [configure, write, read] = [configure, write, read].map(Pattern::as_str);
                Self::PutPermission { user, vhost, configure, write, read }
            }
            live::Edit::DeletePermission { user, vhost } => Self::DeletePermission { user, vhost },
            live::Edit::PutTopicPermission(permission) => {
                let live::TopicPermission { user, vhost, exchange, write, read } = &**permission;
                Self::PutTopicPermission { user, vhost, exchange, write, read }
            }
            live::Edit::DeleteTopicPermission { user, vhost, exchange } => {
                Self::DeleteTopicPermission { user, vhost, exchange: exchange.as_deref() }
            }
            live::Edit::PutGlobalParameter { name, value } => {
                Self::PutGlobalParameter { name, value }
            }
            live::Edit::DeleteGlobalParameter(name) => Self::DeleteGlobalParameter(name),
            &live::Edit::PutSession(live::Session { key, ref user, began_at }) => {
                Self::PutSession { key, user, began_at }
            }
            &live::Edit::DeleteSession(key) => Self::DeleteSession(key),
            live::Edit::PutParameter(parameter) => {
                let live::Parameter { key, value, author } = &**parameter;
                Self::PutParameter { key: key.into(), value, author: author.as_deref() }
            }
            live::Edit::DeleteParameter(key) => Self::DeleteParameter(key.into()),
        }
    }
}

impl TryFrom<Edit<'_>> for live::Edit {
    type Error = FormatError;

    fn try_from(edit: Edit<'_>) -> Result<Self, FormatError> {
        let owned = |tags: Vec<&str>| tags.into_iter().map(String::from).collect();
        Ok(match edit {
            Edit::PutUser { name, password, tags, connections_max, channels_max } => {
                let hash = |it: Password<'_>| {
                    live::PasswordHash::from_bytes(it.algorithm.into(), it.salted.0)
                };
                Self::PutUser(Arc::new(live::User {
                    name: name.into(),
                    password: password.map(hash),
                    tags: owned(tags),
                    limits: live::UserLimits {
                        connections: connections_max,
                        channels: channels_max,
                    },
                }))
            }
            Edit::DeleteUser(name) => Self::DeleteUser(name.into()),
            Edit::PutVhost {
                name,
                description,
                tags,
                default_queue_type,
                is_protected,
                connections_max,
                queues_max,
            } => Self::PutVhost(Arc::new(live::VhostSpec {
                name: name.into(),
                description: description.into(),
                tags: owned(tags),
                default_queue_type: default_queue_type.into(),
                is_protected,
                limits: live::VhostLimits { connections: connections_max, queues: queues_max },
            })),
            Edit::DeleteVhost(name) => Self::DeleteVhost(name.into()),
            Edit::PutPermission { user, vhost, configure, write, read } => {
                Self::PutPermission(Arc::new(live::Permission {
                    user: user.into(),
                    vhost: vhost.into(),
                    configure: Pattern::new(configure)?,
                    write: Pattern::new(write)?,
                    read: Pattern::new(read)?,
                }))
            }
            Edit::DeletePermission { user, vhost } => {
                Self::DeletePermission { user: user.into(), vhost: vhost.into() }
            }
            Edit::PutTopicPermission { user, vhost, exchange, write, read } => {
                let [user, vhost, exchange] = [user, vhost, exchange].map(Arc::from);
                let (write, read) = (write.into(), read.into());
                Self::PutTopicPermission(Arc::new(live::TopicPermission {
                    user,
                    vhost,
                    exchange,
                    write,
                    read,
                }))
            }
            Edit::DeleteTopicPermission { user, vhost, exchange } => {
                let (user, vhost, exchange) = (user.into(), vhost.into(), exchange.map(Arc::from));
                Self::DeleteTopicPermission { user, vhost, exchange }
            }
            Edit::PutGlobalParameter { name, value } => {
                Self::PutGlobalParameter { name: name.into(), value: value.into() }
            }
            Edit::DeleteGlobalParameter(name) => Self::DeleteGlobalParameter(name.into()),
            Edit::PutSession { key, user, began_at } => {
                Self::PutSession(live::Session { key, user: user.into(), began_at })
            }
            Edit::DeleteSession(key) => Self::DeleteSession(key),
            Edit::PutParameter { key, value, author } => {
                let (key, value, author) = (key.into(), value.into(), author.map(Arc::from));
                Self::PutParameter(Arc::new(live::Parameter { key, value, author }))
            }
            Edit::DeleteParameter(key) => Self::DeleteParameter(key.into()),
        })
    }
}
