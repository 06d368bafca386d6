//! Permissions and topic permissions.

use std::sync::Arc;

use arneb_auth::{Directory, Edit, EditError, Permission, TopicPermission};
use axum::http::StatusCode;
use serde::Deserialize;

use crate::caller::{Administrator, Caller};
use crate::error::{Error, Result};
use crate::forms::{Name, PermissionForm, TopicPermissionForm};
use crate::listing::{Listing, row};
use crate::request::{Json, Path, Query, delete_status, put_status};

row!(Arc<Permission>, |it| &it.user, {
    "user" => it.user,
    "vhost" => it.vhost,
    "configure" => it.configure,
    "write" => it.write,
    "read" => it.read,
} optional {});

row!(Arc<TopicPermission>, |it| &it.user, {
    "user" => it.user,
    "vhost" => it.vhost,
    "exchange" => it.exchange,
    "write" => it.write,
    "read" => it.read,
} optional {});

/// Whichever of these the path names
#[derive(Deserialize)]
pub(super) struct Filter {
    vhost: Option<Name>,
    user: Option<Name>,
    exchange: Option<Name>,
}

fn admits(wanted: &Option<Name>, name: &str) -> bool {
    wanted.as_deref().is_none_or(|wanted| wanted == name)
}

impl Filter {
    fn check(&self, directory: &Directory) -> Result<()> {
        let exists = self.vhost.as_ref().is_none_or(|name| directory.vhost(name).is_some())
            && self.user.as_ref().is_none_or(|name| directory.user(name).is_some());
        exists.then_some(()).ok_or(Error::NotFound)
    }

    fn permissions(&self, directory: &Directory) -> Result<Vec<Arc<Permission>>> {
        self.check(directory)?;
        let all = directory.permissions();
        Ok(all
            .filter(|it| admits(&self.vhost, &it.vhost) && admits(&self.user, &it.user))
            .cloned()
            .collect())
    }

    fn topic_permissions(&self, directory: &Directory) -> Result<Vec<Arc<TopicPermission>>> {
        self.check(directory)?;
        let all = directory.topic_permissions().filter(|it| admits(&self.exchange, &it.exchange));
        Ok(all
            .filter(|it| admits(&self.vhost, &it.vhost) && admits(&self.user, &it.user))
            .cloned()
            .collect())
    }
}

pub(super) async fn list(
    Administrator(caller): Administrator,
    Path(filter): Path<Filter>,
    listing: Query<Listing>,
) -> Result {
    listing.0.answer(caller, move |caller| filter.permissions(&caller.engine().directory())).await
}

pub(super) async fn get(
    Administrator(caller): Administrator,
    Path((vhost, user)): Path<(Name, Name)>,
    listing: Query<Listing>,
) -> Result {
    listing.0.one(caller.engine().directory().permission(&user, &vhost).ok_or(Error::NotFound)?)
}

/// Refuses in RabbitMQ's words, and adds which of the two is missing
fn check_ends(directory: &Directory, vhost: &Name, user: &Name) -> Result<()> {
    let missing = match (directory.user(user), directory.vhost(vhost)) {
        (None, _) => EditError::NoSuchUser(user.shared()),
        (_, None) => EditError::NoSuchVhost(vhost.shared()),
        _ => return Ok(()),
    };
    Err(Error::bad(format_args!("vhost_or_user_not_found: {missing}")))
}

pub(super) async fn put(
    Administrator(caller): Administrator,
    Path((vhost, user)): Path<(Name, Name)>,
    Json(form): Json<PermissionForm>,
) -> Result<StatusCode> {
    let editing = caller.edit(|directory| {
        check_ends(directory, &vhost, &user)?;
        let status = put_status(directory.permission(&user, &vhost).is_none());
        Ok((vec![Edit::PutPermission(form.permission(&vhost, &user))], status))
    });
    editing.await
}

pub(super) async fn delete(
    Administrator(caller): Administrator,
    Path((vhost, user)): Path<(Name, Name)>,
) -> Result<StatusCode> {
    let editing = caller.edit(|directory| {
        let status = delete_status(directory.permission(&user, &vhost).is_some())?;
        Ok((vec![Edit::DeletePermission { user: user.shared(), vhost: vhost.shared() }], status))
    });
    editing.await
}

pub(super) async fn list_topic(
    Administrator(caller): Administrator,
    Path(filter): Path<Filter>,
    listing: Query<Listing>,
) -> Result {
    let rows = move |caller: &Caller| filter.topic_permissions(&caller.engine().directory());
    listing.0.answer(caller, rows).await
}

/// Those of one user in one vhost. That there are none is a 404, which Terraform relies on
pub(super) async fn get_topic(
    Administrator(caller): Administrator,
    Path(filter): Path<Filter>,
    listing: Query<Listing>,
) -> Result {
    let rows = move |caller: &Caller| {
        let rows = filter.topic_permissions(&caller.engine().directory())?;
        if rows.is_empty() { Err(Error::NotFound) } else { Ok(rows) }
    };
    listing.0.answer(caller, rows).await
}

pub(super) async fn put_topic(
    Administrator(caller): Administrator,
    Path((vhost, user)): Path<(Name, Name)>,
    Json(form): Json<TopicPermissionForm>,
) -> Result<StatusCode> {
    let new = form.permission(&vhost, &user);
    let editing = caller.edit(|directory| {
        check_ends(directory, &vhost, &user)?;
        let mut all = directory.topic_permissions();
        let is_new = !all.any(|old| (&old.user, &old.vhost) == (&new.user, &new.vhost));
        Ok((vec![Edit::PutTopicPermission(new)], put_status(is_new)))
    });
    editing.await
}

pub(super) async fn delete_topic(
    Administrator(caller): Administrator,
    Path(filter): Path<Filter>,
) -> Result<StatusCode> {
    let editing = caller.edit(|directory| {
        let found = filter.topic_permissions(directory)?;
        let TopicPermission { user, vhost, .. } = &**found.first().ok_or(Error::NotFound)?;
        let (user, vhost) = (user.clone(), vhost.clone());
        let exchange = filter.exchange.as_ref().map(Name::shared);
        Ok((vec![Edit::DeleteTopicPermission { user, vhost, exchange }], StatusCode::NO_CONTENT))
    });
    editing.await
}
