//! The chain of `auth_backends`, and the keys of the backends that are in it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ldap_query::{query_in, tag_queries_in};
use super::{Mapper, Result};
use crate::conf::Entry;
use crate::logins::{Backend, Bind, ConsoleClient, Http, Ldap, Oauth2, Query, Settings, Step, Tls};

const ALWAYS_VERIFIED: &str = "Arneb always verifies the server's certificate and its name";

impl Mapper<'_> {
    pub(super) fn backends(&mut self) -> Result {
        let cached = self.chain("auth_cache.cached_backend", None)?.first().copied();
        let steps = self.chain("auth_backends", cached)?;
        let has = |backend| steps.iter().any(|step| [step.authn, step.authz].contains(&backend));
        self.mapping.logins = Settings {
            oauth2: has(Backend::Oauth2).then(|| self.oauth2()).transpose()?,
            http: has(Backend::Http).then(|| self.http_backend()).transpose()?,
            ldap: has(Backend::Ldap).then(|| self.ldap()).transpose()?,
            steps,
        };
        Ok(())
    }

    /// Takes `PREFIX[.N][.authn|.authz]`. `cached` is what the backend `cache` stands for
    fn chain(&mut self, prefix: &str, cached: Option<Step>) -> Result<Vec<Step>> {
        let mut by_place = BTreeMap::<_, (Entry, [Option<Backend>; 2])>::new();
        for (rest, entry) in self.conf.take_under(prefix) {
            let name = entry.value.trim_start_matches("rabbit_auth_backend_");
            let both = |backend| Step { authn: backend, authz: backend };
            let named = match name {
                "internal" => both(Backend::Internal),
                "oauth2" | "oauth" => both(Backend::Oauth2),
                "http" => both(Backend::Http),
                "ldap" => both(Backend::Ldap),
                // Arneb keeps a backend's answers anyway.
                "cache" => {
                    cached.ok_or_else(|| entry.error("it needs auth_cache.cached_backend"))?
                }
                _ => return Err(entry.error("expected one of internal, oauth2, http, ldap, cache")),
            };
            let (place, role) = match rest.rsplit_once('.') {
                Some((place, role @ ("authn" | "authz"))) => (place, role),
                _ => (&*rest, ""),
            };
            let place = (place.trim_start_matches('.').parse::<u64>().ok(), place.to_owned());
            let [authn, authz] = &mut by_place.entry(place).or_insert((entry, [None; 2])).1;
            *authn = (role != "authz").then_some(named.authn).or(*authn);
            *authz = (role != "authn").then_some(named.authz).or(*authz);
        }
        let step =
            |(entry, roles): (Entry, [Option<Backend>; 2])| match roles {
                [Some(authn), Some(Backend::Oauth2)] if authn != Backend::Oauth2 => Err(entry
                    .error("a token's scopes can only give the rights of one who logs in with it")),
                [Some(authn), authz] => Ok(Step { authn, authz: authz.unwrap_or(authn) }),
                [None, _] => Err(entry.error("it needs an authn beside it")),
            };
        by_place.into_values().map(step).collect()
    }

    fn text(&mut self, key: &str) -> Option<String> {
        self.conf.take(key).map(|entry| entry.value)
    }

    fn texts(&mut self, prefix: &str) -> Vec<String> {
        self.conf.take_list(prefix).into_iter().map(|entry| entry.value).collect()
    }

    fn switch(&mut self, key: &str, default: bool) -> Result<bool> {
        self.conf.take(key).map_or(Ok(default), |entry| entry.boolean())
    }

    fn timeout(&mut self, key: &str) -> Result<Option<Duration>> {
        Ok(self
            .conf
            .take(key)
            .map(|it| it.limit())
            .transpose()?
            .flatten()
            .map(Duration::from_millis))
    }

    /// An error about what a backend lacks, at the first of its keys or else at the file
    fn lacks(&self, first: Option<Entry>, what: &str) -> crate::Error {
        let origin =
            arneb_settings::Origin::File(self.conf.files.first().cloned().unwrap_or_default());
        first.map_or(origin, |entry| entry.origin).error(what)
    }

    fn client_tls(&mut self, prefix: &str) -> Result<Tls> {
        let mut file = |name| self.text(&format!("{prefix}.{name}")).map(Into::into);
        let tls = Tls {
            cacertfile: file("cacertfile"),
            certfile: file("certfile"),
            keyfile: file("keyfile"),
        };
        for name in ["verify", "peer_verification"] {
            let Some(entry) = self.conf.take(&format!("{prefix}.{name}")) else { continue };
            if entry.one_of(&["verify_peer", "verify_none"])? == "verify_none"
                && tls.cacertfile.is_none()
            {
                return Err(entry.error(format!(
                    "{ALWAYS_VERIFIED}: give its authority as {prefix}.cacertfile"
                )));
            }
        }
        self.pass_over_all(
            prefix,
            "depth fail_if_no_peer_cert hostname_verification sni versions",
            ALWAYS_VERIFIED,
        );
        Ok(tls)
    }

    fn pass_over_all(&mut self, prefix: &str, names: &str, reason: &str) {
        for name in names.split(' ') {
            for (_, entry) in self.conf.take_under(&format!("{prefix}.{name}")) {
                self.pass_over(&entry, reason);
            }
        }
    }

    /// Any other key of a backend that is in use might have kept somebody out
    fn refuse_the_rest(&mut self, prefix: &str) -> Result {
        match self.conf.first_under(prefix) {
            Some(entry) => Err(entry.error("Arneb's backend has no such setting")),
            None => Ok(()),
        }
    }

    fn oauth2(&mut self) -> Result<Oauth2> {
        let first = self.conf.first_under("auth_oauth2");
        let id = self.text("auth_oauth2.resource_server_id");
        let id = id.ok_or_else(|| {
            self.lacks(first.clone(), "oauth2 needs auth_oauth2.resource_server_id")
        })?;
        let issuer = self.text("auth_oauth2.issuer");
        let path = self.text("auth_oauth2.discovery_endpoint_path");
        let path =
            path.as_deref().unwrap_or(".well-known/openid-configuration").trim_start_matches('/');
        let issuer = issuer.or(self.text("management.oauth_provider_url"));
        let described = issuer.map(|it| format!("{}/{path}", it.trim_end_matches('/')));
        let extra_keys = self.text("auth_oauth2.additional_scopes_key").unwrap_or_default();
        let signing_keys = self.conf.take_each("auth_oauth2.signing_keys").into_iter();
        let oauth2 = Oauth2 {
            verify_aud: self.switch("auth_oauth2.verify_aud", true)?,
            scope_prefix: self.text("auth_oauth2.scope_prefix").unwrap_or(format!("{id}.")),
            resource_server_id: id,
            additional_scopes_keys: extra_keys.split_whitespace().map(String::from).collect(),
            scope_aliases: self.scope_aliases(),
            preferred_username_claims: self.texts("auth_oauth2.preferred_username_claims"),
            discovery_url: self.text("management.oauth_metadata_url").or(described),
            jwks_uri: self.text("auth_oauth2.jwks_uri").or(self.text("auth_oauth2.jwks_url")),
            authorization_endpoint: self.text("auth_oauth2.authorization_endpoint"),
            token_endpoint: self.text("auth_oauth2.token_endpoint"),
            signing_keys: signing_keys.map(|(id, entry)| (id, entry.value.into())).collect(),
            default_key: self.text("auth_oauth2.default_key"),
            algorithms: self.texts("auth_oauth2.algorithms"),
            tls: self.client_tls("auth_oauth2.https")?,
            console: self.console_client()?,
        };
        self.pass_over_all(
            "auth_oauth2",
            "end_session_endpoint",
            "logging out ends only the console's own session",
        );
        if oauth2.discovery_url.is_none()
            && oauth2.jwks_uri.is_none()
            && oauth2.signing_keys.is_empty()
        {
            return Err(
                self.lacks(first, "oauth2 needs auth_oauth2.issuer, .jwks_uri or .signing_keys")
            );
        }
        self.refuse_the_rest("auth_oauth2").map(|()| oauth2)
    }

    /// `scope_aliases.ALIAS`, or `.N.alias` with `.N.scope`
    fn scope_aliases(&mut self) -> Vec<(String, String)> {
        let all = BTreeMap::from_iter(self.conf.take_under("auth_oauth2.scope_aliases"));
        let alias = |(rest, entry): (&String, &Entry)| match rest.strip_suffix(".scope") {
            Some(number) => {
                Some((all.get(&format!("{number}.alias"))?.value.clone(), entry.value.clone()))
            }
            None if rest.ends_with(".alias") => None,
            None => Some((rest.get(1..)?.replace("\\.", "."), entry.value.clone())),
        };
        all.iter().filter_map(alias).collect()
    }

    fn console_client(&mut self) -> Result<Option<ConsoleClient>> {
        let first = self.conf.first_under("management.oauth_enabled");
        if !self.switch("management.oauth_enabled", false)? {
            return Ok(None);
        }
        let id = self.text("management.oauth_client_id");
        Ok(Some(ConsoleClient {
            id: id
                .ok_or_else(|| self.lacks(first, "signing in needs management.oauth_client_id"))?,
            secret: self.text("management.oauth_client_secret"),
            scopes: self.text("management.oauth_scopes").unwrap_or("openid profile".into()),
        }))
    }

    fn http_backend(&mut self) -> Result<Http> {
        let mut path = |kind| {
            let given = self.text(&format!("auth_http.{kind}_path"));
            given.unwrap_or(format!("http://localhost:8000/auth/{kind}"))
        };
        let [user_path, vhost_path, resource_path, topic_path] =
            ["user", "vhost", "resource", "topic"].map(&mut path);
        let method = self.conf.take("auth_http.http_method");
        let posts = method.map(|it| it.one_of(&["get", "post"])).transpose()? == Some("post");
        let (timeout, tls) =
            (self.timeout("auth_http.request_timeout")?, self.client_tls("auth_http.ssl_options")?);
        self.pass_over_all(
            "auth_http",
            "connection_timeout",
            "one deadline covers connecting and asking",
        );
        self.pass_over_all(
            "auth_http",
            "authorization_failure_disclosure",
            "a client is never told the service's words",
        );
        self.refuse_the_rest("auth_http")?;
        Ok(Http { user_path, vhost_path, resource_path, topic_path, posts, timeout, tls })
    }

    fn ldap(&mut self) -> Result<Ldap> {
        let first = self.conf.first_under("auth_ldap");
        let mut query = |name| {
            let entry = self.conf.take(&format!("auth_ldap.queries.{name}_access"));
            entry.map_or(Ok(Query::Constant(true)), |entry| query_in(&entry))
        };
        let (vhost_access, resource_access, topic_access) =
            (query("vhost")?, query("resource")?, query("topic")?);
        let mut named = |key| self.text(key).filter(|it| it != "none");
        let (attribute, base) =
            (named("auth_ldap.dn_lookup_attribute"), named("auth_ldap.dn_lookup_base"));
        let (user_bind_pattern, group_base) =
            (named("auth_ldap.user_bind_pattern"), named("auth_ldap.group_lookup_base"));
        let ldap = Ldap {
            servers: self.texts("auth_ldap.servers"),
            port: self.conf.take("auth_ldap.port").map_or(Ok(389), |it| it.port())?,
            use_ssl: self.switch("auth_ldap.use_ssl", false)?,
            use_starttls: self.switch("auth_ldap.use_starttls", false)?,
            tls: self.client_tls("auth_ldap.ssl_options")?,
            timeout: self.timeout("auth_ldap.timeout")?,
            user_dn_pattern: self.text("auth_ldap.user_dn_pattern").unwrap_or("${username}".into()),
            user_bind_pattern,
            dn_lookup: attribute.map(|attribute| (attribute, base.clone().unwrap_or_default())),
            dn_lookup_bind: self.bind("auth_ldap.dn_lookup_bind")?,
            other_bind: self.bind("auth_ldap.other_bind")?,
            group_lookup_base: group_base.or(base),
            vhost_access,
            resource_access,
            topic_access,
            tags: self
                .conf
                .take("auth_ldap.queries.tags")
                .map_or(Ok(Vec::new()), |it| tag_queries_in(&it))?,
        };
        self.pass_over_all(
            "auth_ldap",
            "connection_pool_size idle_timeout",
            "Arneb keeps the directory's answers, and no connection to it",
        );
        self.pass_over_all(
            "auth_ldap",
            "log anon_auth",
            "Arneb logs each failure, and binds as other_bind says",
        );
        if ldap.servers.is_empty() {
            return Err(self.lacks(first, "ldap needs auth_ldap.servers.1"));
        }
        self.refuse_the_rest("auth_ldap").map(|()| ldap)
    }

    fn bind(&mut self, key: &str) -> Result<Bind> {
        let (dn, password) =
            (self.conf.take(&format!("{key}.user_dn")), self.text(&format!("{key}.password")));
        match (self.conf.take(key), dn, password) {
            (_, Some(dn), Some(password)) if !password.is_empty() => {
                Ok(Bind::Account { dn: dn.value, password })
            }
            (_, Some(dn), _) => Err(dn.error("it needs a password beside it")),
            (Some(entry), ..) if entry.one_of(&["as_user", "anon"])? == "anon" => {
                Ok(Bind::Anonymous)
            }
            _ => Ok(Bind::AsUser),
        }
    }
}
