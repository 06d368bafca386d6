//! The vhost and the administrator that a broker makes for itself as it starts.

use std::sync::Arc;

use arneb_auth::{Directory, Edit, HashAlgorithm, PasswordHash, Permission, User, VhostSpec};
use arneb_core::Pattern;
use tracing::warn;

use crate::{Config, FirstUser};

const ADMINISTRATOR: &str = "administrator";
const VHOST: &str = "/";

/// The edits to make at a start. `is_new` if nothing has ever been stored in the data folder
///
/// Everybody knows the password of `guest`, so only a new folder gets that user. A user that the
/// operator has chosen is also the way back in once no administrator can log in.
pub(super) fn first_edits(directory: &Directory, config: &Config, is_new: bool) -> Vec<Edit> {
    let chosen = config.first_user.as_ref();
    if is_new {
        let description = "Default virtual host".into();
        let vhost = VhostSpec { name: VHOST.into(), description, ..VhostSpec::default() };
        let guest = FirstUser { name: "guest".into(), password: "guest".into() };
        let mut edits = vec![Edit::PutVhost(Arc::new(vhost))];
        if let Some(user) = chosen.or(config.makes_guest.then_some(&guest)) {
            edits.extend([put_administrator(directory, user), permit(user)]);
        }
        return edits;
    }
    let has_administrator =
        directory.users().any(|user| user.has_tag(ADMINISTRATOR) && user.password.is_some());
    match (chosen, has_administrator) {
        (Some(user), false) => {
            warn!(user = user.name, "no administrator was left, so the default user is made one");
            let lacks_permission = directory.vhost(VHOST).is_some()
                && directory.permission(&user.name, VHOST).is_none();
            let permission = lacks_permission.then(|| permit(user));
            return [put_administrator(directory, user)].into_iter().chain(permission).collect();
        }
        (Some(user), true) if directory.user(&user.name).is_none() => {
            warn!(user = user.name, "the default user is not made, since there is an administrator")
        }
        (None, false) => warn!(
            "no administrator can log in: to get one, start with --default-user and a password"
        ),
        (_, true) => {}
    }
    Vec::new()
}

/// A user who exists keeps its limits and its other tags
fn put_administrator(directory: &Directory, FirstUser { name, password }: &FirstUser) -> Edit {
    let new = || User { name: name.as_str().into(), ..User::default() };
    let mut user = directory.user(name).map_or_else(new, |old| User::clone(old));
    user.password = Some(PasswordHash::new(HashAlgorithm::default(), password.as_bytes()));
    if !user.has_tag(ADMINISTRATOR) {
        user.tags.push(ADMINISTRATOR.into());
    }
    Edit::PutUser(Arc::new(user))
}

fn permit(user: &FirstUser) -> Edit {
    let [configure, write, read] = [".*"; 3].map(|all| Pattern::new(all).expect("it is a pattern"));
    let (user, vhost) = (user.name.as_str().into(), VHOST.into());
    Edit::PutPermission(Arc::new(Permission { user, vhost, configure, write, read }))
}
