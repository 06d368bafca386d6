//! A directory: a login is a bind, and each right is a query.

mod inquiry;
mod variables;

use std::sync::Arc;

use arneb_auth::{Basis, Pass, Question};
use arneb_rabbitmq_files::logins::{Bind, Ldap as Settings, Query};
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, LdapError, Scope, SearchEntry, ldap_escape};

use crate::guard::Guard;
use crate::{Outage, SetupError, load_tls};
use inquiry::Inquiry;
use variables::Variables;

/// LDAP's result codes
const NO_SUCH_OBJECT: u32 = 32;
const INVALID_DN: u32 = 34;
const INVALID_CREDENTIALS: u32 = 49;

pub(crate) struct Directory {
    pub(crate) guard: Guard,
    settings: Settings,
    tls: Option<Arc<rustls::ClientConfig>>,
}

impl From<LdapError> for Outage {
    fn from(error: LdapError) -> Self {
        Self(error.to_string())
    }
}

impl Directory {
    pub(crate) fn new(settings: &Settings) -> Result<Self, SetupError> {
        let tls = (settings.use_ssl || settings.use_starttls)
            .then(|| load_tls(&settings.tls))
            .transpose()?;
        Ok(Self {
            guard: Guard::new("the LDAP server", settings.timeout),
            settings: settings.clone(),
            tls,
        })
    }

    pub(crate) async fn log_in(&self, name: &str, password: Option<&str>) -> Option<Pass> {
        // Many servers take a bind with no name or no password for an anonymous one, and accept it.
        if name.is_empty()
            || password == Some("")
            || password.is_none() && self.settings.other_bind == Bind::AsUser
        {
            return None;
        }
        self.guard.run(self.try_log_in(name, password)).await.ok().flatten()
    }

    async fn try_log_in(&self, name: &str, password: Option<&str>) -> Result<Option<Pass>, Outage> {
        let (settings, variables) = (&self.settings, Variables::of_user(name));
        let Some((dn, bound)) = self.identify(&variables, password).await? else { return Ok(None) };
        // Only the queries need it, and only if they have no account of their own.
        let password = password.filter(|_| settings.other_bind == Bind::AsUser);
        let mut inquiry = Inquiry::new(self, variables.with("user_dn", &dn), password);
        inquiry.connection = bound.filter(|_| password.is_some());
        let mut tags = Vec::new();
        for (tag, query) in &settings.tags {
            if inquiry.holds(query).await? {
                tags.push(tag.clone());
            }
        }
        Ok(Some(Pass {
            user: name.into(),
            tags,
            basis: Basis::Ldap { dn, password: password.map(String::from) },
        }))
    }

    /// Returns the user's DN and, if there is a password, a connection that is bound with that
    async fn identify(
        &self,
        variables: &Variables,
        password: Option<&str>,
    ) -> Result<Option<(String, Option<Ldap>)>, Outage> {
        let settings = &self.settings;
        let account = match (&settings.dn_lookup_bind, password) {
            (Bind::AsUser, Some(password)) => {
                let pattern =
                    settings.user_bind_pattern.as_ref().unwrap_or(&settings.user_dn_pattern);
                let Some(mut bound) = self.bind(&variables.dn(pattern), password).await? else {
                    return Ok(None);
                };
                return Ok(self.find_dn(&mut bound, variables).await?.map(|dn| (dn, Some(bound))));
            }
            (Bind::AsUser, None) => &settings.other_bind,
            (account, _) => account,
        };
        let Some(dn) = self.find_dn(&mut self.bind_account(account).await?, variables).await?
        else {
            return Ok(None);
        };
        match password {
            Some(password) => Ok(self.bind(&dn, password).await?.map(|bound| (dn, Some(bound)))),
            None => Ok(Some((dn, None))),
        }
    }

    /// `None` unless exactly one entry has the name
    async fn find_dn(
        &self,
        ldap: &mut Ldap,
        variables: &Variables,
    ) -> Result<Option<String>, Outage> {
        let pattern = &self.settings.user_dn_pattern;
        let Some((attribute, base)) = &self.settings.dn_lookup else {
            return Ok(Some(variables.dn(pattern)));
        };
        let filter = format!("({attribute}={})", ldap_escape(variables.text(pattern)));
        let mut found = search(ldap, base, Scope::Subtree, &filter, NO_ATTRIBUTE).await?;
        Ok(found.pop().filter(|_| found.is_empty()).map(|entry| entry.dn))
    }

    pub(crate) async fn ask(&self, pass: &Pass, question: &Question) -> bool {
        let Basis::Ldap { dn, password } = &pass.basis else { return false };
        let (settings, variables) =
            (&self.settings, Variables::of_user(&pass.user).with("user_dn", dn));
        let (query, variables) = match question {
            Question::Vhost { vhost, .. } => {
                (&settings.vhost_access, variables.with("vhost", vhost))
            }
            Question::Resource { vhost, kind, name, right } => {
                (&settings.resource_access, variables.with_resource(vhost, kind, name, *right))
            }
            Question::Topic { vhost, exchange, key, right } => {
                let variables = variables.with_resource(vhost, "topic", exchange, *right);
                (&settings.topic_access, variables.with("routing_key", key))
            }
        };
        if let Query::Constant(answer) = query {
            return *answer;
        }
        self.guard
            .run(Inquiry::new(self, variables, password.as_deref()).holds(query))
            .await
            .unwrap_or(false)
    }

    /// Tries the servers in their order
    async fn connect(&self) -> Result<Ldap, Outage> {
        let Settings { servers, port, use_ssl, use_starttls, .. } = &self.settings;
        let mut last = Outage(String::new());
        for server in servers {
            let host = if server.contains(':') { &format!("[{server}]") } else { server };
            let url = format!("{}://{host}:{port}", if *use_ssl { "ldaps" } else { "ldap" });
            let options = LdapConnSettings::new().set_starttls(*use_starttls && !use_ssl);
            // A server that is silent leaves the others their share of the deadline.
            let options = options.set_conn_timeout(self.guard.deadline / servers.len() as u32);
            let options =
                self.tls.iter().fold(options, |options, tls| options.set_config(tls.clone()));
            match LdapConnAsync::with_settings(options, &url).await {
                Ok((connection, ldap)) => {
                    // It ends when `ldap` is dropped.
                    tokio::spawn(connection.drive());
                    return Ok(ldap);
                }
                Err(error) => last = Outage(format!("{url}: {error}")),
            }
        }
        Err(last)
    }

    /// `None` if the name or the password is wrong
    async fn bind(&self, dn: &str, password: &str) -> Result<Option<Ldap>, Outage> {
        let mut ldap = self.connect().await?;
        match ldap.simple_bind(dn, password).await? {
            result if matches!(result.rc, INVALID_CREDENTIALS | INVALID_DN | NO_SUCH_OBJECT) => {
                Ok(None)
            }
            result => Ok(result.success().map(|_| Some(ldap))?),
        }
    }

    async fn bind_account(&self, account: &Bind) -> Result<Ldap, Outage> {
        match account {
            Bind::Account { dn, password } => self
                .bind(dn, password)
                .await?
                .ok_or_else(|| Outage(format!("it refuses the account {dn}"))),
            Bind::Anonymous | Bind::AsUser => self.connect().await,
        }
    }
}

/// Asks for the DNs alone
const NO_ATTRIBUTE: &str = "1.1";

/// A base that does not exist has no entry
async fn search(
    ldap: &mut Ldap,
    base: &str,
    scope: Scope,
    filter: &str,
    attribute: &str,
) -> Result<Vec<SearchEntry>, Outage> {
    let found = ldap.search(base, scope, filter, [attribute]).await?;
    if matches!(found.1.rc, NO_SUCH_OBJECT | INVALID_DN) {
        return Ok(Vec::new());
    }
    let entries =
        found.success()?.0.into_iter().filter(|entry| !entry.is_ref() && !entry.is_intermediate());
    Ok(entries.map(SearchEntry::construct).collect())
}
