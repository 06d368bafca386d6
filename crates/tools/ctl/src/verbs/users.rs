use std::io::{self, IsTerminal};

use arneb_auth::{HashAlgorithm, PasswordHash};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::Context;
use crate::Error;
use crate::api::{Api, Way};
use crate::cell::plain;
use crate::output::Column;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Create a user
    AddUser {
        #[command(flatten)]
        login: Login,
        /// The password is a salted hash in base64, as in a definitions file
        #[arg(long = "pre-hashed-password")]
        pre_hashed: bool,
    },
    /// Delete a user
    DeleteUser { user: String },
    /// Change a user's password
    ChangePassword(Login),
    /// Remove a user's password, so that no password logs them in
    ClearPassword { user: String },
    /// Check a user's password
    AuthenticateUser(Login),
    /// Replace a user's tags
    SetUserTags { user: String, tags: Vec<String> },
    /// List the users and their tags
    ListUsers,
    /// Print a salted hash of a password, for a definitions file
    HashPassword {
        /// Read from standard input if left out
        #[arg(allow_hyphen_values = true)]
        password: Option<String>,
    },
}

#[derive(Args)]
pub(crate) struct Login {
    user: String,
    /// Read from standard input if left out
    #[arg(allow_hyphen_values = true)]
    password: Option<String>,
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let api = context.api;
        match self {
            Self::AddUser { login, pre_hashed } => {
                let (user, password) = login.read(context)?;
                context.out.say(format!("Adding user \"{user}\" ..."));
                if api.at(&["users", &user]).find()?.is_some() {
                    return Err(Error::UserExists(user));
                }
                let key = if pre_hashed { "password_hash" } else { key_of(&password) };
                api.at(&["users", &user]).put(&json!({key: password, "tags": ""}))?;
                let command = if context.is_rabbitmqctl() { "rabbitmqctl" } else { "arneb ctl" };
                context.out.say(format!(
                    "Done. Don't forget to grant the user permissions to some virtual hosts! \
                     See '{command} help set_permissions' to learn more."
                ));
                Ok(())
            }
            Self::DeleteUser { user } => {
                context.out.say(format!("Deleting user \"{user}\" ..."));
                api.at(&["users", &user]).delete_if_present().map(drop)
            }
            Self::ChangePassword(login) => {
                let (user, password) = login.read(context)?;
                context.out.say(format!("Changing password for user \"{user}\" ..."));
                let tags = &context.user(&user)?["tags"];
                api.at(&["users", &user]).put(&json!({key_of(&password): password, "tags": tags}))
            }
            Self::ClearPassword { user } => {
                context.out.say(format!("Clearing password for user \"{user}\" ..."));
                let tags = &context.user(&user)?["tags"];
                api.at(&["users", &user]).put(&json!({"password_hash": "", "tags": tags}))
            }
            Self::AuthenticateUser(login) => authenticate(context, login),
            Self::SetUserTags { user, mut tags } => {
                tags.retain(|tag| !tag.is_empty());
                let listed = tags.join(", ");
                context.out.say(format!("Setting tags for user \"{user}\" to [{listed}] ..."));
                // The API replaces the whole user, and would clear a password that is left out.
                let current = context.user(&user)?;
                api.at(&["users", &user]).put(&json!({
                    "password_hash": current["password_hash"],
                    "hashing_algorithm": current["hashing_algorithm"],
                    "tags": tags,
                }))
            }
            Self::ListUsers => {
                context.out.say("Listing users ...");
                let users: Vec<Value> = api.at(&["users"]).get()?;
                context.out.table(&Column::list("user=name tags"), &users)
            }
            Self::HashPassword { password } => {
                let password = read_password(password)?;
                context.out.say("Will hash the password");
                let hash = PasswordHash::new(HashAlgorithm::default(), password.as_bytes());
                context.out.value(&hash.to_base64())
            }
        }
    }
}

fn authenticate(context: &mut Context<'_>, login: Login) -> Result<(), Error> {
    let (user, password) = login.read(context)?;
    context.out.say(format!("Authenticating user \"{user}\" ..."));
    if !admits(context.api, &user, &password)? {
        return Err(Error::BadLogin(user));
    }
    context.out.result("Success", &json!({"result": "ok"}))
}

pub(super) fn admits(api: &Api, user: &str, password: &str) -> Result<bool, Error> {
    if let Way::Http(http) = api.way() {
        return http.admits(user, password);
    }
    // The control socket takes no login, but shows the hash.
    let hash = api.at(&["users", user]).find()?.and_then(|mut user| {
        let algorithm = serde_json::from_value(user["hashing_algorithm"].take()).ok()?;
        PasswordHash::from_base64(algorithm, &plain(&user["password_hash"]))
    });
    Ok(!password.is_empty() && hash.is_some_and(|hash| hash.verify(password.as_bytes())))
}

/// An empty password lets nobody in, which the API says with an empty hash
fn key_of(password: &str) -> &'static str {
    if password.is_empty() { "password_hash" } else { "password" }
}

impl Login {
    fn read(self, context: &Context<'_>) -> Result<(String, String), Error> {
        match self.password {
            // Ansible makes a user without a password in this way.
            Some(password) if context.is_rabbitmqctl() => Ok((self.user, password)),
            given => Ok((self.user, read_password(given)?)),
        }
    }
}

fn read_password(given: Option<String>) -> Result<String, Error> {
    let password = match given {
        Some(password) => Ok(password),
        None if io::stdin().is_terminal() => rpassword::prompt_password("Password: "),
        None => io::stdin().lines().next().unwrap_or(Ok(String::new())),
    };
    match password {
        Ok(password) if !password.is_empty() => Ok(password),
        Ok(_) => Err(Error::Usage("the password is empty".to_owned())),
        Err(error) => Err(Error::Usage(format!("cannot read the password: {error}"))),
    }
}
