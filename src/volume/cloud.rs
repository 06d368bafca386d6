//! The settings of Keystone, Glance, Nova, Barbican and the service's own account.

use std::path::PathBuf;

use anyhow::{Context, Result};
use arneb_volume::{Account, Endpoint, Login, Named, PeerSettings};

use super::cinder_conf::{CinderConf, DEFAULT};
use super::options::Options;

const AUTHTOKEN: &str = "keystone_authtoken";
const SERVICE_USER: &str = "service_user";

#[derive(clap::Args, Default)]
pub(crate) struct Cloud {
    /// Check tokens with this Keystone. Without it a token is USER:PROJECT, everybody is an
    /// administrator, and the API listens only on loopback
    #[arg(id = "volume.keystone", long = "keystone", value_name = "URL")]
    keystone: Option<String>,
    /// The service's own user in Keystone, which images and Nova's events need
    #[arg(id = "volume.service_user", long = "service-user", value_name = "NAME")]
    user: Option<String>,
    /// The id of an application credential, in place of a user
    #[arg(id = "volume.service_credential", long = "service-credential", value_name = "ID")]
    #[arg(conflicts_with = "volume.service_user")]
    credential: Option<String>,
    /// Its password or secret. Give it as a variable or in the file, so that ps does not show it
    #[arg(id = "volume.service_password", long = "service-password", value_name = "SECRET")]
    password: Option<String>,
    /// That user's project [default: service]
    #[arg(id = "volume.service_project", long = "service-project", value_name = "NAME")]
    project: Option<String>,
    /// The domain of that user and that project [default: Default]
    #[arg(id = "volume.service_domain", long = "service-domain", value_name = "NAME")]
    domain: Option<String>,
    /// Where Glance is [default: the catalog's]
    #[arg(id = "volume.glance", long = "glance", value_name = "URL")]
    glance: Option<String>,
    /// Where Nova is, with its /v2.1 [default: the catalog's]
    #[arg(id = "volume.nova", long = "nova", value_name = "URL")]
    nova: Option<String>,
    /// Where Barbican is, which keeps the keys of encrypted volumes [default: the catalog's]
    #[arg(id = "volume.barbican", long = "barbican", value_name = "URL")]
    barbican: Option<String>,
    /// The catalog's region to use [default: the first]
    #[arg(id = "volume.region", long = "region", value_name = "NAME")]
    region: Option<String>,
    /// The catalog's interface to use [default: public]
    #[arg(id = "volume.interface", long = "interface", value_name = "NAME")]
    #[arg(value_parser = ["public", "internal", "admin"])]
    interface: Option<String>,
    /// The authorities that signed the certificates of Keystone, Glance, Nova and Barbican, as
    /// PEM [default: the system's]
    #[arg(id = "volume.cloud_ca", long = "cloud-ca", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Take signed images, although their signatures are not checked
    #[arg(id = "volume.ignore_image_signatures", long = "ignore-image-signatures")]
    ignores_signatures: bool,
}

impl Cloud {
    /// Returns the Keystone that checks tokens
    pub(super) fn keystone(&self, conf: &CinderConf) -> Result<Option<String>> {
        let is_off = conf.get(DEFAULT, "auth_strategy")?.is_some_and(|it| it.starts_with("noauth"));
        let url = login_options(conf, AUTHTOKEN, |it| it.text("auth_url"))?;
        let shown = section(conf, AUTHTOKEN).any_text(&["www_authenticate_uri", "auth_uri"])?;
        Ok(self.keystone.clone().or(url.or(shown).filter(|_| !is_off)))
    }

    pub(super) fn peers(&self, conf: &CinderConf) -> Result<PeerSettings> {
        let keystone = self.keystone(conf)?;
        let [service_user, authtoken, glance, nova] = [SERVICE_USER, AUTHTOKEN, "glance", "nova"]
            .map(|name| login_options(conf, name, |it| self.account_in(it, keystone.as_ref())));
        let inherited = service_user?.or(authtoken?);
        // The service's token always goes beside a user's.
        if section(conf, SERVICE_USER).flag("send_service_user_token")? == Some(false) {
            conf.decline(SERVICE_USER, "send_service_user_token");
        }
        let has_own = self.user.is_some() || self.credential.is_some();
        let further =
            |account: Option<_>| account.filter(|it| !has_own && Some(it) != inherited.as_ref());

        let defaults = section(conf, DEFAULT);
        let servers = defaults.list("glance_api_servers")?;
        if servers.len() > 1 {
            // Only the first is used.
            defaults.decline("glance_api_servers")?;
        }
        let with_scheme =
            |url: &String| if url.contains("://") { url.clone() } else { format!("http://{url}") };
        let catalog_info = defaults.text("glance_catalog_info")?;
        let glance_interface =
            catalog_info.as_ref().and_then(|it| it.rsplit(':').next().map(String::from));
        let region = section(conf, AUTHTOKEN).text("region_name")?;
        let endpoint = |name, url, interface: Option<String>, account| {
            let options = section(conf, name);
            let interface = options.text("interface")?.or(interface);
            anyhow::Ok(Endpoint {
                url,
                interface: self
                    .interface
                    .clone()
                    .or(interface.map(|it| it.trim_end_matches("URL").into())),
                region: self.region.clone().or(options.text("region_name")?).or(region.clone()),
                account: further(account),
            })
        };
        let glance_url = self.glance.clone().or(servers.first().map(with_scheme));
        let keys = section(conf, "barbican");
        let barbican_url = self.barbican.clone().or(keys.text("barbican_endpoint")?);
        let mut barbican =
            endpoint("barbican", barbican_url, keys.text("barbican_endpoint_type")?, None)?;
        barbican.region =
            self.region.clone().or(keys.text("barbican_region_name")?).or(barbican.region);
        Ok(PeerSettings {
            barbican,
            glance: endpoint("glance", glance_url, glance_interface, glance?)?,
            nova: endpoint("nova", self.nova.clone(), None, nova?)?,
            account: self.own_account(inherited.clone(), keystone)?,
            ca_file: self.ca_file(conf)?,
            ignores_signatures: ignores_signatures(&defaults)? || self.ignores_signatures,
        })
    }

    /// One file serves all the peers
    pub(super) fn ca_file(&self, conf: &CinderConf) -> Result<Option<PathBuf>> {
        let places = [AUTHTOKEN, SERVICE_USER, "glance", "nova"].map(|name| (name, "cafile"));
        let mut first = None;
        for (name, key) in places.into_iter().chain([(DEFAULT, "glance_ca_certificates_file")]) {
            if let Some(path) = conf.get(name, key)?
                && *first.get_or_insert(path.clone()) != path
            {
                conf.decline(name, key);
            }
        }
        Ok(self.ca_file.clone().or(first.map(PathBuf::from)))
    }

    /// Reads a section as keystoneauth does
    fn account_in(&self, options: &Options, keystone: Option<&String>) -> Result<Option<Account>> {
        let Some(kind) = options.any_text(&["auth_type", "auth_plugin"])? else { return Ok(None) };
        let named = |ids: &[&str], names: &[&str]| {
            let (id, name) = (options.any_text(ids)?, options.any_text(names)?);
            anyhow::Ok(id.map(Named::Id).or(name.map(Named::Name)))
        };
        let login = match kind.as_str() {
            "password" | "v3password" => {
                let domain = named(&["default_domain_id"], &["default_domain_name"])?;
                let domain = domain.unwrap_or(Named::Id("default".into()));
                let user_domain = named(&["user_domain_id"], &["user_domain_name"])?;
                let project_domain = named(&["project_domain_id"], &["project_domain_name"])?;
                let user = named(&["user_id"], &["username", "user_name"])?;
                let project =
                    named(&["project_id", "tenant_id"], &["project_name", "tenant_name"])?;
                let password = options.text("password")?.or(self.password.clone());
                user.zip(project).zip(password).map(|((user, project), password)| Login::Password {
                    user,
                    user_domain: user_domain.unwrap_or(domain.clone()),
                    password,
                    project,
                    project_domain: project_domain.unwrap_or(domain),
                })
            }
            "v3applicationcredential" => {
                let secret =
                    options.text("application_credential_secret")?.or(self.password.clone());
                let id = options.text("application_credential_id")?;
                id.zip(secret).map(|(id, secret)| Login::ApplicationCredential { id, secret })
            }
            _ => None,
        };
        let keystone = self.keystone.clone().or(options.text("auth_url")?).or(keystone.cloned());
        if login.is_none() || keystone.is_none() {
            options.decline("auth_type")?;
        }
        Ok(keystone.zip(login).map(|(keystone, login)| Account { keystone, login }))
    }

    /// Lays Arneb's own settings over the account of `cinder.conf`
    fn own_account(
        &self,
        inherited: Option<Account>,
        keystone: Option<String>,
    ) -> Result<Option<Account>> {
        let (url, login) = inherited.map(|it| (it.keystone, it.login)).unzip();
        let secret =
            || self.password.clone().context("the service's account needs --service-password");
        let name = |name: &str| Named::Name(name.into());
        let mut login = match (&self.credential, &self.user, login) {
            (Some(id), ..) => Login::ApplicationCredential { id: id.clone(), secret: secret()? },
            (None, _, Some(login @ Login::Password { .. })) | (None, None, Some(login)) => login,
            (None, Some(user), _) => Login::Password {
                user: name(user),
                user_domain: Named::Id("default".into()),
                password: secret()?,
                project: name("service"),
                project_domain: Named::Id("default".into()),
            },
            (None, None, None) => return Ok(None),
        };
        let (Login::Password { password: secret, .. }
        | Login::ApplicationCredential { secret, .. }) = &mut login;
        *secret = self.password.clone().unwrap_or(secret.clone());
        if let Login::Password { user, user_domain, project, project_domain, .. } = &mut login {
            for (field, own) in [
                (user, &self.user),
                (project, &self.project),
                (user_domain, &self.domain),
                (project_domain, &self.domain),
            ] {
                *field = own.as_deref().map_or(field.clone(), name);
            }
        }
        let keystone = url.or(keystone).context("the service's account needs --keystone")?;
        Ok(Some(Account { keystone, login }))
    }
}

fn section<'a>(conf: &'a CinderConf, name: &'a str) -> Options<'a> {
    Options::Conf(conf, vec![name])
}

/// A section may keep its login in another, which its `auth_section` names
fn login_options<T>(
    conf: &CinderConf,
    name: &str,
    read: impl FnOnce(&Options) -> Result<T>,
) -> Result<T> {
    read(&section(conf, conf.get(name, "auth_section")?.as_deref().unwrap_or(name)))
}

fn ignores_signatures(defaults: &Options) -> Result<bool> {
    let is_disabled = defaults.text("verify_glance_signatures")?.is_some_and(|it| it == "disabled");
    if !is_disabled {
        defaults.decline("verify_glance_signatures")?;
    }
    Ok(is_disabled)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONF: &str = "\
[DEFAULT]
glance_catalog_info = image:glance:internalURL
[keystone_authtoken]
auth_section = login
region_name = East
[login]
auth_type = password
auth_url = http://127.0.0.1:5000
username = cinder
password = first
project_name = services
user_domain_name = Robots
[nova]
auth_type = v3applicationcredential
application_credential_id = 1234
application_credential_secret = second
region_name = West
";

    fn cinders_login(password: &str) -> Login {
        Login::Password {
            user: Named::Name("cinder".into()),
            user_domain: Named::Name("Robots".into()),
            password: password.into(),
            project: Named::Name("services".into()),
            project_domain: Named::Id("default".into()),
        }
    }

    #[test]
    fn each_peer_gets_the_account_and_the_endpoint_of_its_section() {
        let PeerSettings { account, glance, nova, .. } =
            Cloud::default().peers(&CinderConf::of(CONF)).unwrap();
        let keystone = String::from("http://127.0.0.1:5000");
        assert!(
            account == Some(Account { keystone: keystone.clone(), login: cinders_login("first") })
        );
        let login = Login::ApplicationCredential { id: "1234".into(), secret: "second".into() };
        assert!(nova.account == Some(Account { keystone, login }) && glance.account.is_none());
        assert_eq!(
            [glance.interface, glance.region, nova.region].map(Option::unwrap),
            ["internal", "East", "West"]
        );
    }

    #[test]
    fn own_settings_win_one_by_one() {
        let (keystone, password) = ("http://127.0.0.1:5001".to_owned(), Some("own".into()));
        let cloud = Cloud { keystone: Some(keystone.clone()), password, ..Cloud::default() };
        let account = cloud.peers(&CinderConf::of(CONF)).unwrap().account;
        assert!(account == Some(Account { keystone, login: cinders_login("own") }));

        let cloud = Cloud { user: Some("arneb".into()), ..cloud };
        assert!(cloud.peers(&CinderConf::of(CONF)).unwrap().nova.account.is_none());
    }
}
