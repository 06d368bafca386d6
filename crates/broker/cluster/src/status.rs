//! The cluster as a management layer shows it.

use std::sync::Arc;

use arneb_engine::Status;
use serde::{Deserialize, Serialize};

use crate::founding::is_vacant;
use crate::reports::{MemberReport, Report};
use crate::{Cluster, MemberAddress};

/// One member, as this node sees it
#[derive(Clone, Debug)]
pub struct NodeStatus {
    /// Its number and address
    pub member_address: MemberAddress,
    /// What it is to the cluster
    pub role: Role,
    /// How many entries of the leader's log it has yet to sync, if that is known
    pub lag: Option<u64>,
    /// What it has been introduced with, and its resources, if it is running
    pub running: Option<(serde_json::Value, Status)>,
}

/// What a member is to the cluster
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It serves every client
    Leader,
    /// It votes, and counts toward a confirm
    Follower,
    /// Its number is reserved, and it will follow once it is started and has caught up
    Joining,
}

impl Role {
    /// In lower case
    pub fn name(self) -> &'static str {
        match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Joining => "joining",
        }
    }
}

/// How a service that runs beside a node logs in, which whoever leads has to allow
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceLogin {
    /// Its user, whose password is [`Secret::password_for`](crate::Secret::password_for) that name
    pub user: String,
    /// The vhost that it keeps to
    pub vhost: String,
}

impl Cluster {
    /// This node
    pub fn member_address(&self) -> MemberAddress {
        self.member_address
    }

    /// Has the other nodes told some facts about this one, in place of any earlier ones
    pub fn introduce(&self, facts: serde_json::Value) {
        self.facts.send_replace(facts);
    }

    /// Has the other nodes told that a service runs beside this one
    pub fn introduce_service(&self, login: ServiceLogin) {
        self.service_login.get_or_init(|| login);
    }

    /// The login of a service that runs beside this node or any other
    pub fn service_login(&self) -> Option<ServiceLogin> {
        let of_others = || self.others_reports().iter().find_map(|it| it.service_login.clone());
        self.service_login.get().cloned().or_else(of_others)
    }

    /// Whether a majority of those that vote would be running without the node of this name
    pub fn has_majority_without(&self, name: &str) -> bool {
        let mut voters = self.member_reports();
        voters.retain(|member| member.is_voter);
        let others = voters.iter().filter(|it| {
            it.member_address.name() != name && self.is_running(it.id, it.member_address)
        });
        others.count() > voters.len() / 2
    }

    /// Every member in the order of their numbers, as the leader has them if there is one
    pub fn nodes(&self) -> Vec<NodeStatus> {
        let me = Arc::new(self.report());
        let leader = me.reign.as_ref().map(|_| me.clone()).or_else(|| self.leaders_report());
        let members = match leader.as_ref().and_then(|leader| leader.reign.as_ref()) {
            Some(reign) => reign.members.clone(),
            None => self.member_reports(),
        };
        let running = |report: &Report| (report.facts.clone(), report.resources);
        if members.is_empty() {
            let status = |&member_address: &MemberAddress| {
                let report = if member_address == self.member_address {
                    Some(me.clone())
                } else {
                    self.report_at(&member_address.address)
                };
                NodeStatus {
                    member_address,
                    role: Role::Joining,
                    lag: None,
                    running: report.as_deref().map(running),
                }
            };
            return self.member_list.iter().map(status).collect();
        }
        // A node that has come back with an empty disk is shown once, as what it is now.
        let is_superseded = |old: &MemberReport| {
            old.is_voter
                && members
                    .iter()
                    .any(|new| new.member_address == old.member_address && !new.is_voter)
        };
        let status = |member: &MemberReport| {
            let role = match &leader {
                Some(leader) if leader.id == member.id => Role::Leader,
                _ if member.is_voter && !is_vacant(member.id) => Role::Follower,
                _ => Role::Joining,
            };
            let report = if member.id == self.id {
                Some(me.clone())
            } else {
                self.report_of(member.id, member.member_address)
            };
            NodeStatus {
                member_address: member.member_address,
                role,
                lag: member.lag,
                running: report.as_deref().map(running),
            }
        };
        members.iter().filter(|member| !is_superseded(member)).map(status).collect()
    }
}
