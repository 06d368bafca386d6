//! Works out a query for one user. An error is never taken for a no, which `not` would make a yes.

use std::collections::BTreeSet;
use std::pin::Pin;

use arneb_core::Pattern;
use arneb_rabbitmq_files::logins::{Nesting, Query, Text};
use ldap3::{Ldap, Scope, SearchEntry, ldap_escape};

use super::variables::Variables;
use super::{Directory, NO_ATTRIBUTE, search};
use crate::Outage;

/// Of the groups that one user is in, directly or not
const GROUPS_MAX: usize = 10_000;
const ANY_ENTRY: &str = "(objectClass=*)";

pub(super) struct Inquiry<'a> {
    directory: &'a Directory,
    variables: Variables,
    /// The user's, if the directory is to be asked as the user
    password: Option<&'a str>,
    /// Made when it is first needed
    pub(super) connection: Option<Ldap>,
}

impl<'a> Inquiry<'a> {
    pub(super) fn new(
        directory: &'a Directory,
        variables: Variables,
        password: Option<&'a str>,
    ) -> Self {
        Self { directory, variables, password, connection: None }
    }

    pub(super) fn holds<'b>(
        &'b mut self,
        query: &'b Query,
    ) -> Pin<Box<dyn Future<Output = Result<bool, Outage>> + Send + 'b>> {
        Box::pin(async move {
            Ok(match query {
                Query::Constant(answer) => *answer,
                Query::Exists(dn) => !self.read(dn, ANY_ENTRY, NO_ATTRIBUTE).await?.is_empty(),
                Query::InGroup { dn, attribute, nesting: None } => {
                    let filter = format!("({attribute}={})", ldap_escape(self.user_dn()));
                    !self.read(dn, &filter, NO_ATTRIBUTE).await?.is_empty()
                }
                Query::InGroup { dn, attribute, nesting: Some(nesting) } => {
                    self.is_in_nested(&self.variables.dn(dn), attribute, *nesting).await?
                }
                Query::For(cases) => {
                    match cases
                        .iter()
                        .find(|(name, value, _)| self.variables.get(name) == Some(value))
                    {
                        Some((.., query)) => self.holds(query).await?,
                        None => false,
                    }
                }
                Query::Not(query) => !self.holds(query).await?,
                Query::And(all) => !self.any_is(all, false).await?,
                Query::Or(any) => self.any_is(any, true).await?,
                Query::Equals(left, right) => {
                    let left = self.values(left, Variables::text).await?;
                    self.values(right, Variables::text).await?.iter().any(|it| left.contains(it))
                }
                Query::Match(subject, pattern) => {
                    let subjects = self.values(subject, Variables::text).await?;
                    let sources = self.values(pattern, Variables::regex).await?;
                    let patterns: Result<Vec<_>, _> =
                        sources.iter().map(|it| Pattern::new(it)).collect();
                    patterns
                        .map_err(Outage::of)?
                        .iter()
                        .any(|it| subjects.iter().any(|text| it.is_match(text)))
                }
            })
        })
    }

    async fn any_is(&mut self, queries: &[Query], wanted: bool) -> Result<bool, Outage> {
        for query in queries {
            if self.holds(query).await? == wanted {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn values(
        &mut self,
        text: &Text,
        fill: fn(&Variables, &str) -> String,
    ) -> Result<Vec<String>, Outage> {
        Ok(match text {
            Text::Pattern(pattern) => vec![fill(&self.variables, pattern)],
            Text::Attribute { dn, name } => {
                let entries = self.read(dn, ANY_ENTRY, name).await?.into_iter();
                entries.flat_map(|entry| entry.attrs.into_values().flatten()).collect()
            }
        })
    }

    /// Goes up from the user, through the groups that have it and the groups that have those
    async fn is_in_nested(
        &mut self,
        group: &str,
        attribute: &str,
        nesting: Nesting,
    ) -> Result<bool, Outage> {
        let base = self.directory.settings.group_lookup_base.as_deref();
        let base =
            base.ok_or_else(|| Outage("in_group_nested needs auth_ldap.group_lookup_base".into()))?;
        let scope = if nesting == Nesting::Subtree { Scope::Subtree } else { Scope::OneLevel };
        let (mut members, mut seen) = (vec![self.user_dn().to_owned()], BTreeSet::new());
        while let Some(member) = members.pop() {
            let filter = format!("({attribute}={})", ldap_escape(member));
            for SearchEntry { dn, .. } in
                search(self.connection().await?, base, scope, &filter, NO_ATTRIBUTE).await?
            {
                if dn.eq_ignore_ascii_case(group) {
                    return Ok(true);
                }
                members.extend(seen.insert(dn.clone()).then_some(dn));
            }
            if seen.len() > GROUPS_MAX {
                return Err(Outage(format!("a user is in more than {GROUPS_MAX} groups")));
            }
        }
        Ok(false)
    }

    fn user_dn(&self) -> &str {
        self.variables.get("user_dn").unwrap_or_default()
    }

    /// The entry that a pattern names, if it passes `filter`
    async fn read(
        &mut self,
        pattern: &str,
        filter: &str,
        attribute: &str,
    ) -> Result<Vec<SearchEntry>, Outage> {
        let dn = self.variables.dn(pattern);
        search(self.connection().await?, &dn, Scope::Base, filter, attribute).await
    }

    async fn connection(&mut self) -> Result<&mut Ldap, Outage> {
        let ldap = match (self.connection.take(), self.password) {
            (Some(ldap), _) => ldap,
            (None, Some(password)) => {
                let bound = self.directory.bind(self.user_dn(), password).await?;
                bound
                    .ok_or_else(|| Outage("a user's password has changed since its login".into()))?
            }
            (None, None) => {
                self.directory.bind_account(&self.directory.settings.other_bind).await?
            }
        };
        Ok(self.connection.insert(ldap))
    }
}
