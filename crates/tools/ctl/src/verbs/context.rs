//! What every verb works with.

use std::thread;
use std::time::{Duration, Instant};

use arneb_control::{NodeStatus, Phase};
use arneb_rabbitmq_files::Environment;
use serde_json::Value;

use super::VHOST;
use crate::Error;
use crate::api::{Api, Way};
use crate::cell::plain;
use crate::output::{Column, Output};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Context<'a> {
    pub(crate) api: &'a Api,
    pub(crate) vhost: &'a str,
    pub(crate) out: Output<'a>,
    /// That of the node, under one of RabbitMQ's names. `None` in `arneb ctl`
    pub(crate) environment: Option<&'a Environment>,
}

impl Context<'_> {
    /// For the few verbs in which `arneb ctl` goes its own way
    pub(super) fn is_rabbitmqctl(&self) -> bool {
        self.environment.is_some()
    }

    /// `None` over HTTP, which does not tell it
    pub(super) fn node_status(&self) -> Result<Option<NodeStatus>, Error> {
        match self.api.way() {
            Way::Control(control) => control.status().map(Some),
            Way::Http(_) => Ok(None),
        }
    }

    /// What the node that is asked calls itself
    pub(super) fn node_name(&self) -> Result<String, Error> {
        match self.node_status()? {
            Some(status) => Ok(status.name),
            None => Ok(plain(&self.api.at(&["overview"]).get::<Value>()?["node"])),
        }
    }

    pub(super) fn phase(&self) -> Result<Phase, Error> {
        if let Some(status) = self.node_status()? {
            return Ok(status.phase);
        }
        match self.api.at(&["whoami"]).get::<Value>() {
            // A cluster's node answers so until there is a leader.
            Err(Error::Refused { status: 503, .. }) => Ok(Phase::Starting),
            answer => answer.map(|_| Phase::Serving),
        }
    }

    /// Adds this machine to a node's name that has no host, as RabbitMQ's commands do
    pub(super) fn full_name(&self, name: &str) -> Result<String, Error> {
        let Some(environment) = self.environment else { return Ok(name.to_owned()) };
        let name = environment.parse_node_name(name);
        name.map(|name| name.to_string()).map_err(|problem| Error::Usage(problem.to_owned()))
    }

    pub(super) fn timeout_seconds(&self) -> u64 {
        self.api.timeout.unwrap_or(Duration::MAX).as_secs()
    }

    /// Asks until `holds` does, for as long as --timeout allows. An error that may pass counts as no
    pub(super) fn wait_until(
        &self,
        what: &str,
        mut holds: impl FnMut() -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let began = Instant::now();
        loop {
            let failure = match holds() {
                Ok(true) => return Ok(()),
                Ok(false) => Error::TimedOut(format!("timed out while waiting until {what}")),
                Err(error) if error.may_pass() => error,
                Err(error) => return Err(error),
            };
            if self.api.timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
                return Err(failure);
            }
            thread::sleep(RETRY_PAUSE);
        }
    }

    pub(super) fn is_healthy(&self, check: &[&str]) -> Result<bool, Error> {
        match self.require_health(check) {
            Err(Error::CheckFailed { .. }) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Runs one of the API's health checks
    pub(super) fn require_health(&self, check: &[&str]) -> Result<(), Error> {
        self.api.at(&[&["health", "checks"], check].concat()).get::<Value>().map(drop)
    }

    pub(super) fn user(&self, name: &str) -> Result<Value, Error> {
        self.api.at(&["users", name]).find()?.ok_or_else(|| Error::NoSuchUser(name.to_owned()))
    }

    pub(super) fn vhost_named(&self, name: &str) -> Result<Value, Error> {
        self.api.at(&["vhosts", name]).find()?.ok_or_else(|| Error::not_found(VHOST, name))
    }

    pub(super) fn queue(&self, name: &str) -> Result<Value, Error> {
        let found = self.api.at(&["queues", self.vhost, name]).find()?;
        found.ok_or_else(|| Error::not_found("queue", name))
    }

    /// Prints a collection whose only possible 404 is for the vhost
    pub(super) fn list_in_vhost(&mut self, path: &[&str], columns: &str) -> Result<(), Error> {
        let rows: Vec<Value> = self.api.at(path).get().map_err(self.if_no_vhost())?;
        self.out.table(&Column::list(columns), &rows)
    }

    pub(super) fn if_no_vhost(&self) -> impl FnOnce(Error) -> Error + use<> {
        Error::if_missing(Error::not_found(VHOST, self.vhost))
    }
}
