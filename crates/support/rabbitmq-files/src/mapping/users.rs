//! The first user, definitions, and who may log in how.

use std::ffi::OsStr;

use arneb_settings::Origin;

use super::{Mapper, Result, as_is};
use crate::Plugin;
use crate::conf::Entry;

impl Mapper<'_> {
    /// Returns whether there are any
    pub(super) fn definitions(&mut self) -> Result<bool> {
        let keys = ["definitions.local.path", "load_definitions", "management.load_definitions"];
        let entries = keys.map(|key| self.conf.take(key).filter(|it| !it.is("none")));
        let mut entries = entries.into_iter().flatten();
        let Some(first) = entries.next() else { return Ok(false) };
        if let Some(other) = entries.find(|other| other.value != first.value) {
            return Err(other.error(format!("{} names other definitions; give one", first.name)));
        }
        self.give("definitions", &first, &first.value);
        Ok(true)
    }

    pub(super) fn first_user(&mut self, has_definitions: bool) -> Result {
        let user = self.variable_or_key("DEFAULT_USER", "default_user")?;
        let password = self.variable_or_key("DEFAULT_PASS", "default_pass")?;
        if let Some(vhost) = self.variable_or_key("DEFAULT_VHOST", "default_vhost")? {
            self.give("default_vhost", &vhost, &vhost.value);
        }
        let chosen = user.as_ref().or(password.as_ref());
        if has_definitions {
            if let Some(chosen) = chosen {
                self.pass_over(chosen, "RabbitMQ makes no default user beside definitions");
            }
            self.give_default("make_default_user", "never");
        } else if chosen.is_some() || self.node.is_some() {
            self.give_default("make_default_user", "once");
        }
        if let Some(user) = &user {
            self.give("default_user", user, &user.value);
        }
        self.mapping.password = match (password, user) {
            (Some(entry), _) if entry.value.starts_with("encrypted:") => {
                return Err(entry.error("Arneb cannot decrypt values; give it in $(<FILE) instead"));
            }
            (Some(entry), _) if entry.value.is_empty() => return Err(entry.error("it is empty")),
            (Some(entry), _) => Some(entry.value),
            (None, Some(user)) if !has_definitions && self.node.is_some() => {
                let warning = user.error("it is given no password, so it gets RabbitMQ's default");
                self.mapping.warnings.push(warning.to_string());
                Some("guest".into())
            }
            (None, _) => None,
        };
        self.set_of("default_user_tags", "default_user_tags")?;
        for right in ["configure", "write", "read"] {
            self.map(&format!("default_permissions.{right}"), &format!("default_{right}"), as_is)?;
        }
        Ok(())
    }

    /// The variable wins, as in RabbitMQ
    fn variable_or_key(&mut self, name: &str, key: &str) -> Result<Option<Entry>> {
        let in_file = self.conf.take(key);
        if self.node.is_some() {
            return Ok(self.variable(name)?.or(in_file));
        }
        let name = format!("RABBITMQ_{name}");
        let Some(value) = self.variables.get(OsStr::new(&name)).filter(|it| !it.is_empty()) else {
            return Ok(in_file);
        };
        let origin = Origin::Variable(name.clone());
        let value = value.to_str().ok_or_else(|| origin.error("expected UTF-8"))?.into();
        Ok(Some(Entry { name, value, origin }))
    }

    /// Returns whether a client's certificate may log it in
    pub(super) fn logins(&mut self) -> Result<bool> {
        self.set_of("loopback_users", "loopback_users")?;
        self.map("password_hashing_module", "password_hashing", |it| {
            Ok(it.value.trim_start_matches("rabbit_password_hashing_").to_owned())
        })?;
        let listed = self.conf.take_list("auth_mechanisms");
        let mut mechanisms = vec!["PLAIN", "AMQPLAIN", "ANONYMOUS"];
        if !listed.is_empty() {
            let all = ["PLAIN", "AMQPLAIN", "ANONYMOUS", "EXTERNAL"];
            mechanisms = listed.iter().map(|it| it.one_of(&all)).collect::<Result<_>>()?;
        }
        if let Some(external) = listed.iter().find(|it| it.is("EXTERNAL"))
            && !self.runs(Plugin::AuthMechanismSsl)
        {
            self.pass_over(external, "the plugin rabbitmq_auth_mechanism_ssl is not enabled");
            mechanisms.retain(|&name| name != "EXTERNAL");
        }
        let anonymous = self.conf.take("anonymous_login_user");
        match &anonymous {
            Some(user) if user.is("none") => mechanisms.retain(|&name| name != "ANONYMOUS"),
            Some(user) if user.value != "guest" => {
                return Err(user.error("Arneb's anonymous user can only be guest, or none"));
            }
            _ => {}
        }
        if let Some(source) = listed.first().or(anonymous.as_ref()) {
            if mechanisms.is_empty() {
                return Err(source.error("no mechanism is left with which a client could log in"));
            }
            self.give("auth_mechanisms", source, mechanisms.join(","));
        }
        Ok(mechanisms.contains(&"EXTERNAL"))
    }

    /// Maps `KEY.NAME = true` for each member, or `KEY = none`. Any of them replaces the default
    fn set_of(&mut self, from: &str, to: &str) -> Result {
        let (none, entries) = (self.conf.take(from), self.conf.take_each(from));
        none.as_ref().map(|entry| entry.one_of(&["none"])).transpose()?;
        let mut members = Vec::new();
        for (name, entry) in &entries {
            if entry.boolean()? && none.is_none() {
                members.push(name.as_str());
            }
        }
        if let Some(source) = none.as_ref().or(entries.first().map(|(_, entry)| entry)) {
            self.give_all(
                to,
                Some(source),
                if members.is_empty() { vec!["none"] } else { members },
            );
        }
        Ok(())
    }
}
