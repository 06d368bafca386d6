//! The limits of users and of vhosts.

use arneb_auth::{Edit, User};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::vhosts;
use crate::caller::{Administrator, Caller};
use crate::error::{Error, Result};
use crate::forms::{Integer, Limited, Name};
use crate::listing::Listing;
use crate::request::{Json, Path, Query, Scope, Validated};

const NO_LIMIT: i64 = -1;

#[derive(Deserialize)]
pub(super) struct Limit {
    value: Integer<i64>,
}

#[derive(Deserialize)]
pub(super) struct UserScope {
    user: Option<Name>,
}

/// `None` if there is no limit
fn describe(kind: &str, name: &str, limits: impl Limited) -> Option<Value> {
    let limits = limits.to_map();
    (!limits.is_empty()).then(|| json!({ kind: name, "value": limits }))
}

pub(super) async fn list_of_users(
    caller: Caller,
    Path(scope): Path<UserScope>,
    listing: Query<Listing>,
) -> Result {
    let rows = move |caller: &Caller| {
        let directory = caller.engine().directory();
        let users = match scope.user {
            Some(name) if caller.account().is_none_or(|own| **own != *name) => {
                caller.require_administrator()?;
                vec![directory.user(&name).ok_or(Error::NotFound)?]
            }
            None if caller.is_administrator() => directory.users().collect(),
            _ => vec![&caller.user],
        };
        Ok(users.iter().filter_map(|user| describe("user", &user.name, user.limits)).collect())
    };
    listing.0.answer(caller, rows).await
}

pub(super) async fn list_of_vhosts(
    caller: Caller,
    scope: Scope,
    listing: Query<Listing>,
) -> Result {
    let rows = move |caller: &Caller| {
        let vhosts = caller.visible_scope(scope.vhost.as_deref())?;
        let directory = caller.engine().directory();
        let specs = vhosts.iter().filter_map(|vhost| directory.vhost(vhost.name()));
        Ok(specs.filter_map(|spec| describe("vhost", &spec.name, spec.limits)).collect())
    };
    listing.0.answer(caller, rows).await
}

type LimitPath = Path<(Name, Name)>;

async fn set_of_user(
    caller: Caller,
    Path((name, limit)): LimitPath,
    value: i64,
) -> Result<StatusCode> {
    let editing = caller.edit(|directory| {
        let mut user = User::clone(directory.user(&name).ok_or(Error::NotFound)?);
        user.limits.set(&limit, value)?;
        Ok((vec![Edit::PutUser(user.into())], StatusCode::NO_CONTENT))
    });
    editing.await
}

async fn set_of_vhost(
    caller: Caller,
    Path((name, limit)): LimitPath,
    value: i64,
) -> Result<StatusCode> {
    let changing = vhosts::change(&caller, &name, |spec| {
        spec.limits
            .set(&limit, value)
            .map(|()| StatusCode::NO_CONTENT)
            .map_err(Error::in_validation)
    });
    changing.await
}

pub(super) async fn put_of_user(
    by: Administrator,
    path: LimitPath,
    Json(limit): Json<Limit>,
) -> Result<StatusCode> {
    set_of_user(by.0, path, limit.value.0).await
}

pub(super) async fn delete_of_user(by: Administrator, path: LimitPath) -> Result<StatusCode> {
    set_of_user(by.0, path, NO_LIMIT).await
}

pub(super) async fn put_of_vhost(
    by: Administrator,
    path: LimitPath,
    Validated(limit): Validated<Limit>,
) -> Result<StatusCode> {
    set_of_vhost(by.0, path, limit.value.0).await
}

pub(super) async fn delete_of_vhost(by: Administrator, path: LimitPath) -> Result<StatusCode> {
    set_of_vhost(by.0, path, NO_LIMIT).await
}
