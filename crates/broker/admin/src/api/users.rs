use std::sync::Arc;

use arneb_auth::{Edit, PasswordHash, User};
use axum::http::StatusCode;
use axum::response::Response;
use foldhash::HashSet;
use serde::Deserialize;
use serde_json::json;

use crate::caller::{Administrator, Caller};
use crate::error::{Error, Result};
use crate::forms::{Limited, Name, Secret, UserForm};
use crate::listing::{Listing, row};
use crate::request::{Json, Path, Query, delete_status, put_status, reply};

row!(Arc<User>, |it| &it.name, {
    "name" => it.name,
    "tags" => it.tags,
    "password_hash" => it.password.as_ref().map(PasswordHash::to_base64).unwrap_or_default(),
    "hashing_algorithm" => it.password.as_ref().map(PasswordHash::algorithm).unwrap_or_default(),
    "limits" => it.limits.to_map(),
} optional {});

pub(super) async fn list(Administrator(caller): Administrator, listing: Query<Listing>) -> Result {
    let rows = |caller: &Caller| Ok(caller.engine().directory().users().cloned().collect());
    listing.0.answer(caller, rows).await
}

pub(super) async fn list_without_permissions(
    Administrator(caller): Administrator,
    listing: Query<Listing>,
) -> Result {
    let rows = |caller: &Caller| {
        let directory = caller.engine().directory();
        let permitted: HashSet<_> = directory.permissions().map(|it| &it.user).collect();
        Ok(directory.users().filter(|user| !permitted.contains(&user.name)).cloned().collect())
    };
    listing.0.answer(caller, rows).await
}

pub(super) async fn get(
    Administrator(caller): Administrator,
    Path(name): Path<Name>,
    listing: Query<Listing>,
) -> Result {
    listing.0.one(caller.engine().directory().user(&name).ok_or(Error::NotFound)?)
}

pub(super) async fn put(
    Administrator(caller): Administrator,
    Path(name): Path<Name>,
    Json(form): Json<UserForm>,
) -> Result<StatusCode> {
    let editing = caller.edit(|directory| {
        let old = directory.user(&name);
        let user = form.user(&name, old, &caller.engine().config().defaults)?;
        Ok((vec![Edit::PutUser(user)], put_status(old.is_none())))
    });
    editing.await
}

pub(super) async fn delete(
    Administrator(caller): Administrator,
    Path(name): Path<Name>,
) -> Result<StatusCode> {
    let editing = caller.edit(|directory| {
        Ok((vec![Edit::DeleteUser(name.shared())], delete_status(directory.user(&name).is_some())?))
    });
    editing.await
}

pub(super) async fn hash_password(
    Administrator(caller): Administrator,
    Path(password): Path<String>,
) -> Response {
    hashed(&caller, &password)
}

#[derive(Deserialize)]
pub(super) struct Password {
    password: Secret,
}

pub(super) async fn hash_posted_password(
    Administrator(caller): Administrator,
    Json(form): Json<Password>,
) -> Response {
    hashed(&caller, &form.password.0)
}

fn hashed(caller: &Caller, password: &str) -> Response {
    let hash =
        PasswordHash::new(caller.engine().config().defaults.password_hashing, password.as_bytes());
    reply(&json!({ "ok": hash.to_base64() }))
}

#[derive(Deserialize)]
pub(super) struct Many {
    users: Vec<Name>,
}

pub(super) async fn delete_many(
    Administrator(caller): Administrator,
    Json(many): Json<Many>,
) -> Result<StatusCode> {
    let editing = caller.edit(|directory| {
        let users = many.users.iter().filter_map(|name| directory.user(name));
        Ok((users.map(|it| Edit::DeleteUser(it.name.clone())).collect(), StatusCode::NO_CONTENT))
    });
    editing.await
}
