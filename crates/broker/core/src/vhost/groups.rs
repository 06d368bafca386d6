//! Channels that have joined a queue: to hear of its deletion, and to take turns in reading it.
//!
//! One member of a named group is active. Before the next becomes so, the last is told to stop and
//! has to answer, so that it can first store how far it has come.

use std::sync::Arc;

use arneb_amqp::TableBuf;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Vhost;
use crate::queue::QueueKey;
use crate::{ChannelKey, Output, Refusal};

/// What a channel joins
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// Its deletion comes as an [`Output::Cancel`] with an empty tag
    pub queue: Box<str>,
    /// If it is empty, the channel only hears of that
    pub group: Box<str>,
    /// The member with this place in the order of joining is the active one, counted round and round
    pub partition: usize,
    /// What listings show of the member
    pub details: TableBuf,
}

#[derive(Default)]
pub(super) struct Group {
    members: Vec<ChannelKey>,
    partition: usize,
    active: Option<ChannelKey>,
    /// The active one has been told to stop, and has not answered
    is_handing_over: bool,
}

/// By their queues and their names
pub(super) type Groups = HashMap<QueueKey, HashMap<Box<str>, Group>>;

impl Vhost {
    /// Has a channel join a queue, in place of any that it had. A group's new member is told whether it is active
    pub fn join(&mut self, key: ChannelKey, membership: &Membership) -> Result<(), Refusal> {
        let queue = self.queue(&membership.queue)?;
        self.leave_group(key);
        let name = &membership.group;
        self.channels[key].membership = Some((queue, Arc::new(membership.clone())).into());
        let group = self.groups.entry(queue).or_default().entry(name.clone()).or_default();
        group.members.push(key);
        group.partition = membership.partition;
        if !name.is_empty() && self.elect_member(queue, name) != Some(key) {
            self.activate(key, false);
        }
        Ok(())
    }

    /// Takes a member's answer to being told to stop
    pub fn stand_down(&mut self, key: ChannelKey) {
        let Some((queue, joined)) = self.channels[key].membership.as_deref().cloned() else {
            return;
        };
        let name = &joined.group;
        let group = self.group(queue, name);
        if group.is_handing_over && group.active == Some(key) {
            (group.active, group.is_handing_over) = (None, false);
            self.elect_member(queue, name);
        }
    }

    pub(super) fn leave_group(&mut self, key: ChannelKey) {
        let Some((queue, joined)) = self.channels[key].membership.take().map(|it| *it) else {
            return;
        };
        let name = &joined.group;
        let group = self.group(queue, name);
        group.members.retain(|&member| member != key);
        if group.active == Some(key) {
            (group.active, group.is_handing_over) = (None, false);
        }
        if group.members.is_empty() {
            let groups = self.groups.get_mut(&queue).expect("the group is among them");
            groups.remove(name);
            if groups.is_empty() {
                self.groups.remove(&queue);
            }
        } else if !name.is_empty() {
            self.elect_member(queue, name);
        }
    }

    /// For a queue that is being deleted
    pub(super) fn dissolve_groups(&mut self, queue: QueueKey) {
        let groups = self.groups.remove(&queue).unwrap_or_default();
        for key in groups.into_values().flat_map(|group| group.members) {
            let channel = &mut self.channels[key];
            channel.membership = None;
            let (connection, channel) = (channel.connection, channel.number);
            self.send(connection, Output::Cancel { channel, tag: "".into() });
            self.spend_work(1);
        }
    }

    fn group(&mut self, queue: QueueKey, name: &str) -> &mut Group {
        let group = self.groups.get_mut(&queue).and_then(|groups| groups.get_mut(name));
        group.expect("a membership goes with its group")
    }

    /// Returns the active member
    fn elect_member(&mut self, queue: QueueKey, name: &str) -> Option<ChannelKey> {
        let group = self.group(queue, name);
        let due = group.members[group.partition % group.members.len()];
        match group.active {
            None => {
                group.active = Some(due);
                self.activate(due, true);
            }
            Some(active) if active != due && !group.is_handing_over => {
                group.is_handing_over = true;
                self.activate(active, false);
            }
            Some(_) => {}
        }
        self.group(queue, name).active
    }

    fn activate(&mut self, key: ChannelKey, is_active: bool) {
        let channel = &self.channels[key];
        self.send(channel.connection, Output::Activate { channel: channel.number, is_active });
    }
}
