//! The vhost and the administrator that a broker makes for itself as it starts.

use std::sync::Arc;

use arneb_auth::{Directory, Edit, PasswordHash, Permission, User, VhostSpec};
use tracing::warn;

use crate::{Config, Defaults, FirstUser};

const ADMINISTRATOR: &str = "administrator";

/// The edits to make at a start. `is_new` if nothing has ever been stored in the data folder
///
/// Everybody knows the password of `guest`, so only a new folder gets that user. A user that the
/// operator has chosen is also the way back in once no administrator can log in.
pub(super) fn first_edits(directory: &Directory, config: &Config, is_new: bool) -> Vec<Edit> {
    let (chosen, defaults) = (config.first_user.as_ref(), &config.defaults);
    if is_new {
        let vhost = VhostSpec {
            name: defaults.vhost.as_str().into(),
            description: "Default virtual host".into(),
            default_queue_type: defaults.queue_type,
            ..VhostSpec::default()
        };
        let guest = FirstUser { name: "guest".into(), password: "guest".into() };
        let mut edits = vec![Edit::PutVhost(Arc::new(vhost))];
        if let Some(user) = chosen.or(config.makes_guest.then_some(&guest)) {
            edits.extend([
                put_user(directory, user, &defaults.user_tags, defaults),
                permit(user, defaults),
            ]);
        }
        return edits;
    }
    let has_administrator =
        directory.users().any(|user| user.has_tag(ADMINISTRATOR) && user.password.is_some());
    match (chosen.filter(|_| defaults.restores_user), has_administrator) {
        (Some(user), false) => {
            warn!(user = user.name, "no administrator was left, so the default user is made one");
            let lacks_permission = directory.vhost(&defaults.vhost).is_some()
                && directory.permission(&user.name, &defaults.vhost).is_none();
            let permission = lacks_permission.then(|| permit(user, defaults));
            let administrator = put_user(directory, user, &[ADMINISTRATOR.into()], defaults);
            return [administrator].into_iter().chain(permission).collect();
        }
        (Some(user), true) if directory.user(&user.name).is_none() => {
            warn!(user = user.name, "the default user is not made, since there is an administrator")
        }
        (None, false) if defaults.restores_user => warn!(
            "no administrator can log in: to get one, start with --default-user and a password"
        ),
        _ => {}
    }
    Vec::new()
}

/// A user who exists keeps its limits and its other tags
fn put_user(
    directory: &Directory,
    login: &FirstUser,
    tags: &[String],
    defaults: &Defaults,
) -> Edit {
    let new = || User { name: login.name.as_str().into(), ..User::default() };
    let mut user = directory.user(&login.name).map_or_else(new, |old| User::clone(old));
    user.password = Some(PasswordHash::new(defaults.password_hashing, login.password.as_bytes()));
    for tag in tags {
        if !user.has_tag(tag) {
            user.tags.push(tag.clone());
        }
    }
    Edit::PutUser(Arc::new(user))
}

fn permit(user: &FirstUser, defaults: &Defaults) -> Edit {
    let [configure, write, read] = defaults.permissions.clone();
    let (user, vhost) = (user.name.as_str().into(), defaults.vhost.as_str().into());
    Edit::PutPermission(Arc::new(Permission { user, vhost, configure, write, read }))
}
