//! Takes announcements from wherever they are made to the vhost that has the event exchange.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arneb_amqp::{ArrayBuf, Value};
use arneb_auth::{Directory, Edit};
use arneb_core::Announcement;
use tracing::warn;

use crate::shared::Shared;
use crate::{Connection, Engine};

/// More are dropped, and the log says how many
const WAITING_COUNT_MAX: usize = 100_000;

#[derive(Default)]
pub(crate) struct Herald {
    waiting: VecDeque<Announcement>,
    dropped_count: usize,
}

impl Shared {
    #[cold]
    pub(crate) fn post(&self, announcements: impl IntoIterator<Item = Announcement>) {
        let mut herald = self.herald.lock();
        for announcement in announcements {
            match herald.waiting.len() < WAITING_COUNT_MAX {
                true => herald.waiting.push_back(announcement),
                false => herald.dropped_count += 1,
            }
        }
        drop(herald);
        self.bells.monitor.ring();
    }
}

impl Engine {
    /// Turns the event exchange on or off, for this engine and for those that follow it
    pub fn set_announcing(&self, is_on: bool) {
        self.config().announces.store(is_on, Relaxed);
        self.reconfigure_vhosts();
    }

    pub(crate) fn announces(&self) -> bool {
        self.config().announces.load(Relaxed)
    }

    pub(crate) fn announce(&self, make: impl FnOnce() -> Announcement) {
        if self.announces() && self.shared().commit.is_serving() {
            self.shared().post([make()]);
        }
    }

    /// Takes one turn at most, and says whether more is left
    pub(crate) fn publish_announcements(&self) -> bool {
        let mut herald = self.shared().herald.lock();
        let (is_idle, dropped_count) =
            (herald.waiting.is_empty(), mem::take(&mut herald.dropped_count));
        drop(herald);
        if dropped_count > 0 {
            warn!(
                dropped_count,
                "events come faster than they can be published, and some are dropped"
            );
        }
        if is_idle || self.shared().pressure.is_congested() {
            return false;
        }
        let Some(vhost) = self.vhost(&self.config().event_vhost) else {
            self.shared().herald.lock().waiting.clear();
            return false;
        };
        let mut turn = vhost.unprompted_turn("publishing events");
        while !turn.is_turn_spent() {
            let Some(next) = self.shared().herald.lock().waiting.pop_front() else { return false };
            turn.publish_announcement(next);
        }
        true
    }
}

impl Connection {
    pub(crate) fn announcement(&self, key: &'static str, own_node: &str) -> Announcement {
        let (name, endpoints) = (self.name(), &self.profile.endpoints);
        let peer_host = endpoints.peer.ip().to_string();
        let headers = [
            ("name", name.as_str().into()),
            ("user", (*self.user).into()),
            ("vhost", (**self.vhost.name()).into()),
            ("node", endpoints.via.as_deref().unwrap_or(own_node).into()),
            ("peer_host", peer_host.as_str().into()),
            ("peer_port", Value::I32(endpoints.peer.port().into())),
            ("auth_mechanism", (*self.profile.mechanism).into()),
        ];
        Announcement { actor: Some(self.user.clone()), ..Announcement::new(key, headers) }
    }
}

/// What is to be told of an edit that is about to be made. It has no password, and no parameter's value
pub(crate) fn of_edit(edit: &Edit, before: &Directory) -> Vec<Announcement> {
    let of = |key, headers: &[(&'static str, &str)]| {
        Announcement::new(key, headers.iter().map(|&(name, text)| (name, text.into())))
    };
    let named = |key, name: &Arc<str>| of(key, &[("name", name)]);
    let granted =
        |key, user: &Arc<str>, vhost: &Arc<str>| of(key, &[("user", user), ("vhost", vhost)]);
    vec![match edit {
        Edit::PutUser(user) => {
            let (earlier, mut tagged) =
                (before.user(&user.name), named("user.tags.set", &user.name));
            let tags = ArrayBuf::from_iter(user.tags.iter().map(|tag| Value::from(&**tag)));
            tagged.headers.push("tags", Value::Array(tags.as_array()));
            let key = match earlier {
                None => Some("user.created"),
                Some(earlier) if earlier.password == user.password => None,
                Some(_) if user.password.is_none() => Some("user.password.cleared"),
                Some(_) => Some("user.password.changed"),
            };
            let has_new_tags = earlier.map_or(&[][..], |it| &it.tags) != user.tags;
            let first = key.map(|key| named(key, &user.name));
            return first.into_iter().chain(has_new_tags.then_some(tagged)).collect();
        }
        Edit::DeleteUser(name) => named("user.deleted", name),
        Edit::PutVhost(spec) => match before.vhost(&spec.name) {
            None => named("vhost.created", &spec.name),
            Some(_) => named("vhost.updated", &spec.name),
        },
        Edit::DeleteVhost(name) => named("vhost.deleted", name),
        Edit::PutPermission(it) => {
            let mut created = granted("permission.created", &it.user, &it.vhost);
            for (right, pattern) in
                [("configure", &it.configure), ("write", &it.write), ("read", &it.read)]
            {
                created.headers.push(right, pattern.as_str().into());
            }
            created
        }
        Edit::DeletePermission { user, vhost } => granted("permission.deleted", user, vhost),
        Edit::PutTopicPermission(it) => granted("topic.permission.created", &it.user, &it.vhost),
        Edit::DeleteTopicPermission { user, vhost, .. } => {
            granted("topic.permission.deleted", user, vhost)
        }
        Edit::PutGlobalParameter { name, .. } => named("parameter.set", name),
        Edit::DeleteGlobalParameter(name) => named("parameter.cleared", name),
        Edit::PutParameter(it) => of("parameter.set", &it.key.fields()),
        Edit::DeleteParameter(key) => of("parameter.cleared", &key.fields()),
        Edit::PutSession(_) | Edit::DeleteSession(_) => return Vec::new(),
    }]
}
