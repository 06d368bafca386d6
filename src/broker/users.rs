//! The flags for the first user and vhost, and for how clients log in.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use arneb_auth::HashAlgorithm;
use arneb_core::{Pattern, QueueType};
use arneb_engine::{Config, Defaults, FirstUser, Mechanism};
use arneb_settings::value::{OrNone, name, or_none};

/// Not a flag, since every user of a machine can read a command line
const PASSWORD_VARIABLE: &str = "ARNEB_DEFAULT_PASS";
const PASSWORD_BYTES_MAX: usize = 4096;

#[derive(clap::Args)]
#[command(next_help_heading = "Users")]
pub(super) struct Users {
    /// The administrator that is made when there is none, with the password in ARNEB_DEFAULT_PASS
    /// or --default-pass-file [default: guest with the password guest, in a new data folder only]
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub(super) default_user: Option<String>,
    /// A file that holds that user's password
    #[arg(long, value_name = "FILE")]
    default_pass_file: Option<PathBuf>,
    /// When that user is made
    #[arg(long, value_name = "WHEN", default_value = "when-needed")]
    make_default_user: Occasion,
    /// That user's tags, or none
    #[arg(long, value_name = "TAGS", default_value = "administrator")]
    #[arg(value_delimiter = ',', value_parser = or_none(name))]
    default_user_tags: Vec<OrNone<String>>,
    /// The vhost of a new data folder
    #[arg(long, value_name = "NAME", default_value = "/", value_parser = name)]
    pub(super) default_vhost: String,
    /// What the default user may configure there
    #[arg(long, value_name = "PATTERN", default_value = ".*", value_parser = Pattern::new)]
    default_configure: Pattern,
    /// What it may write to
    #[arg(long, value_name = "PATTERN", default_value = ".*", value_parser = Pattern::new)]
    default_write: Pattern,
    /// What it may read from
    #[arg(long, value_name = "PATTERN", default_value = ".*", value_parser = Pattern::new)]
    default_read: Pattern,
    /// The users that may log in from this machine only, or none
    #[arg(long, value_name = "NAMES", default_value = "guest")]
    #[arg(value_delimiter = ',', value_parser = or_none(name))]
    loopback_users: Vec<OrNone<String>>,
    /// The ways to log in that AMQP clients are offered
    #[arg(long, value_name = "NAMES", default_value = "PLAIN,AMQPLAIN,ANONYMOUS,EXTERNAL")]
    #[arg(value_delimiter = ',', value_parser = mechanism)]
    auth_mechanisms: Vec<Mechanism>,
    /// A file with auth_backends and their keys, as in rabbitmq.conf: OAuth 2, LDAP or a web service
    #[arg(long, value_name = "FILE")]
    pub(super) logins: Option<PathBuf>,
    /// How new passwords are hashed: sha256, sha512 or md5
    #[arg(long, value_name = "HASH", default_value = "sha256", value_parser = hashing)]
    password_hashing: HashAlgorithm,
    /// Log the name in a refused login even if there is no such user, though it may be a password
    #[arg(long)]
    log_unknown_users: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Occasion {
    /// In a new data folder, and whenever no administrator is left
    WhenNeeded,
    /// In a new data folder
    Once,
    /// Not at all, and no guest either
    Never,
}

fn mechanism(text: &str) -> Result<Mechanism, String> {
    let found = Mechanism::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text.trim()));
    found.ok_or_else(|| {
        format!("expected one of {}", Mechanism::ALL.map(Mechanism::name).join(", "))
    })
}

fn hashing(text: &str) -> Result<HashAlgorithm, String> {
    match text.trim() {
        "sha256" => Ok(HashAlgorithm::Sha256),
        "sha512" => Ok(HashAlgorithm::Sha512),
        "md5" => Ok(HashAlgorithm::Md5),
        _ => Err("expected one of sha256, sha512, md5".into()),
    }
}

impl Users {
    /// The default configuration with these users. `inherited` is the password in RabbitMQ's files
    ///
    /// There is no `guest` if users come from elsewhere.
    pub(super) fn config(
        &self,
        inherited: Option<&str>,
        has_other_users: bool,
        queue_type: QueueType,
    ) -> Result<Config> {
        let names = |list: &[OrNone<String>]| list.iter().filter_map(|it| it.0.clone()).collect();
        let is_made = self.make_default_user != Occasion::Never;
        Ok(Config {
            loopback_users: names(&self.loopback_users),
            mechanisms: self.auth_mechanisms.clone(),
            logs_unknown_users: self.log_unknown_users,
            first_user: if is_made { self.chosen_first_user(inherited)? } else { None },
            makes_guest: is_made && !has_other_users,
            defaults: Defaults {
                vhost: self.default_vhost.clone(),
                user_tags: names(&self.default_user_tags),
                permissions: [&self.default_configure, &self.default_write, &self.default_read]
                    .map(Pattern::clone),
                restores_user: self.make_default_user == Occasion::WhenNeeded,
                queue_type,
                password_hashing: self.password_hashing,
            },
            ..Config::default()
        })
    }

    fn chosen_first_user(&self, inherited: Option<&str>) -> Result<Option<FirstUser>> {
        let password = match (
            std::env::var_os(PASSWORD_VARIABLE),
            &self.default_pass_file,
            inherited,
        ) {
            (Some(_), Some(_), _) => {
                bail!("give {PASSWORD_VARIABLE} or default_pass_file, not both")
            }
            (Some(text), None, _) => {
                text.into_string().map_err(|_| anyhow!("{PASSWORD_VARIABLE} is not UTF-8"))?
            }
            (None, Some(path), _) => read_password(path)
                .with_context(|| format!("cannot read a password from {}", path.display()))?,
            (None, None, Some(text)) => text.into(),
            (None, None, None) if self.default_user.is_none() => return Ok(None),
            (None, None, None) => {
                bail!(
                    "default_user needs {PASSWORD_VARIABLE} or default_pass_file, or else RABBITMQ_DEFAULT_PASS"
                )
            }
        };
        ensure!(
            (1..=PASSWORD_BYTES_MAX).contains(&password.len()) && !password.contains(['\n', '\0']),
            "the default user's password must be one line of 1 to {PASSWORD_BYTES_MAX} bytes"
        );
        Ok(Some(FirstUser { name: self.default_user.clone().unwrap_or("guest".into()), password }))
    }
}

/// Without what an editor adds
pub(super) fn read_password(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(File::open(path)?.take(2 * PASSWORD_BYTES_MAX as u64))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}
