//! The user and the vhost of a service that runs beside the broker.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arneb_auth::{
    Directory, Edit, EditError, HashAlgorithm, PasswordHash, Permission, User, VhostSpec,
};
use arneb_cluster::{Cluster, Secret, ServiceLogin};
use arneb_core::Pattern;
use arneb_engine::Engine;
use tokio::time::sleep;
use tracing::warn;

const POLL: Duration = Duration::from_millis(100);
const EVERYTHING: &str = ".*";

/// Lets the service in, and refuses every change to its login for as long as `engine` lasts
pub(crate) async fn admit(
    engine: &Engine,
    login: &ServiceLogin,
    password: &str,
) -> Result<(), EditError> {
    engine.edit_now(|directory| match is_admitted(directory, login, password) {
        true => Ok((Vec::new(), ())),
        false => admitting_edits(directory, login, password).map(|edits| (edits, ())),
    })?;
    engine.reserve_login(&login.user, &login.vhost);
    engine.committed().await;
    Ok(())
}

/// Admits any node's service in each reign of this one, which need not run a service itself
pub(super) async fn admit_while_leading(cluster: &Cluster, secret: &Secret) -> Infallible {
    loop {
        let changed = cluster.leader_changed();
        let admitting = async {
            if let Some(engine) = cluster.leader_found().await {
                let login = loop {
                    match cluster.service_login() {
                        Some(login) => break login,
                        None => sleep(POLL).await,
                    }
                };
                if let Err(error) = admit(&engine, &login, &secret.password_for(&login.user)).await
                {
                    warn!("cannot make the user {}: {error}", login.user);
                }
            }
            std::future::pending().await
        };
        tokio::select! { biased; () = changed => {} never = admitting => return never }
    }
}

/// Has the leader admit this node's service, and waits until it has
pub(crate) async fn apply(cluster: &Cluster, login: &ServiceLogin, password: &str) {
    cluster.introduce_service(login.clone());
    while !is_admitted(&cluster.engines().borrow().directory(), login, password) {
        sleep(POLL).await;
    }
}

fn is_admitted(directory: &Directory, login: &ServiceLogin, password: &str) -> bool {
    let hash = directory.user(&login.user).and_then(|user| user.password.as_ref());
    hash.is_some_and(|hash| hash.verify(password.as_bytes()))
        && directory.permission(&login.user, &login.vhost).is_some_and(|it| {
            [&it.configure, &it.write, &it.read].iter().all(|it| it.as_str() == EVERYTHING)
        })
}

/// Makes the user, and at the first start the vhost, which administrators may then look into
fn admitting_edits(
    directory: &Directory,
    ServiceLogin { user, vhost }: &ServiceLogin,
    password: &str,
) -> Result<Vec<Edit>, EditError> {
    let password = Some(PasswordHash::new(HashAlgorithm::default(), password.as_bytes()));
    let user = User { name: user.as_str().into(), password, ..User::default() };
    let mut admitted = vec![Arc::clone(&user.name)];
    let mut edits = vec![Edit::PutUser(Arc::new(user))];
    if directory.vhost(vhost).is_none() {
        let (name, description) = (vhost.as_str().into(), format!("Arneb's {vhost} service"));
        edits.push(Edit::PutVhost(Arc::new(VhostSpec {
            name,
            description,
            ..VhostSpec::default()
        })));
        let administrators = directory.users().filter(|it| it.has_tag("administrator"));
        admitted.extend(administrators.map(|it| Arc::clone(&it.name)));
    }
    for user in admitted {
        let all = Pattern::new(EVERYTHING)?;
        let (vhost, configure, write, read) =
            (vhost.as_str().into(), all.clone(), all.clone(), all);
        edits.push(Edit::PutPermission(Arc::new(Permission {
            user,
            vhost,
            configure,
            write,
            read,
        })));
    }
    Ok(edits)
}
