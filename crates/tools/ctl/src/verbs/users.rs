use std::io::{self, IsTerminal};

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::Context;
use crate::Error;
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
                let (user, password) = login.read()?;
                context.out.say(format!("Adding user \"{user}\" ..."));
                if api.at(&["users", &user]).find()?.is_some() {
                    return Err(Error::UserExists(user));
                }
                let key = if pre_hashed { "password_hash" } else { "password" };
                api.at(&["users", &user]).put(&json!({key: password, "tags": ""}))?;
                context.out.say(
                    "Done. Don't forget to grant the user permissions to some virtual hosts! \
                     See 'arneb ctl help set_permissions' to learn more.",
                );
                Ok(())
            }
            Self::DeleteUser { user } => {
                context.out.say(format!("Deleting user \"{user}\" ..."));
                api.at(&["users", &user]).delete_if_present().map(drop)
            }
            Self::ChangePassword(login) => {
                let (user, password) = login.read()?;
                context.out.say(format!("Changing password for user \"{user}\" ..."));
                let tags = &context.user(&user)?["tags"];
                api.at(&["users", &user]).put(&json!({"password": password, "tags": tags}))
            }
            Self::ClearPassword { user } => {
                context.out.say(format!("Clearing password for user \"{user}\" ..."));
                let tags = &context.user(&user)?["tags"];
                api.at(&["users", &user]).put(&json!({"password_hash": "", "tags": tags}))
            }
            Self::AuthenticateUser(login) => authenticate(context, login),
            Self::SetUserTags { user, tags } => {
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
        }
    }
}

fn authenticate(context: &mut Context<'_>, login: Login) -> Result<(), Error> {
    let (user, password) = login.read()?;
    context.out.say(format!("Authenticating user \"{user}\" ..."));
    match context.api.as_user(&user, &password).at(&["whoami"]).get::<Value>() {
        Ok(_) => {}
        // The API looks at the tags only once the password has passed.
        Err(Error::Unauthorized { reason, .. }) if reason == "Not management user" => {}
        Err(Error::Unauthorized { .. }) => return Err(Error::BadLogin(user)),
        Err(error) => return Err(error),
    }
    context.out.result("Success", &json!({"result": "ok"}))
}

impl Login {
    fn read(self) -> Result<(String, String), Error> {
        let password = match self.password {
            Some(password) => Ok(password),
            None if io::stdin().is_terminal() => rpassword::prompt_password("Password: "),
            None => io::stdin().lines().next().unwrap_or(Ok(String::new())),
        };
        match password {
            Ok(password) if !password.is_empty() => Ok((self.user, password)),
            Ok(_) => Err(Error::Usage("the password is empty".to_owned())),
            Err(error) => Err(Error::Usage(format!("cannot read the password: {error}"))),
        }
    }
}
