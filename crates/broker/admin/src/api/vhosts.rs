use std::sync::Arc;

use arneb_auth::{Edit, Permission, VhostSpec};
use arneb_core::Pattern;
use arneb_engine::VhostHandle;
use axum::http::{Method, StatusCode};
use serde_json::{Value, json};

use crate::caller::{Administrator, Caller};
use crate::error::{Error, Result};
use crate::forms::{Name, VhostForm};
use crate::listing::Listing;
use crate::rates::{DEPTHS, MESSAGE_STATS, Traffic};
use crate::request::{Json, Path, Query, delete_status, put_status};

pub(crate) fn metadata(spec: &VhostSpec) -> Value {
    let mut metadata = json!({
        "description": spec.description,
        "tags": spec.tags,
        "default_queue_type": spec.default_queue_type,
    });
    if spec.is_protected {
        metadata["protected_from_deletion"] = true.into();
    }
    metadata
}

/// `None` if it has just been deleted
fn describe(caller: &Caller, vhost: &Arc<VhostHandle>) -> Option<Value> {
    let spec = caller.engine().directory().vhost(vhost.name())?.clone();
    let window = caller.app.rates.window();
    let (before, now) =
        (Traffic::of_vhost(&window.vhost(vhost)), Traffic::of_vhost(&vhost.totals()));
    let mut object = window.report(&DEPTHS, &before, &now);
    object.as_object_mut()?.append(metadata(&spec).as_object_mut()?);
    object["name"] = (*spec.name).into();
    object["metadata"] = metadata(&spec);
    object["protected_from_deletion"] = spec.is_protected.into();
    object["tracing"] = vhost.is_traced().into();
    object["cluster_state"] = json!({ caller.engine().node_name(): "running" });
    object["message_stats"] = window.report(&MESSAGE_STATS, &before, &now);
    Some(object)
}

pub(super) async fn list(caller: Caller, listing: Query<Listing>) -> Result {
    let rows = |caller: &Caller| {
        Ok(caller.visible_vhosts().iter().filter_map(|vhost| describe(caller, vhost)).collect())
    };
    listing.0.answer(caller, rows).await
}

pub(super) async fn get(caller: Caller, Path(name): Path<Name>, listing: Query<Listing>) -> Result {
    listing.0.one(&describe(&caller, &caller.visible_vhost(&name)?).ok_or(Error::NotFound)?)
}

pub(super) async fn put(
    Administrator(caller): Administrator,
    Path(name): Path<Name>,
    Json(form): Json<VhostForm>,
) -> Result<StatusCode> {
    let editing = caller.edit(|directory| {
        let old = directory.vhost(&name);
        let mut edits = vec![Edit::PutVhost(
            form.vhost(&name, old, &caller.engine().config().defaults)?.into(),
        )];
        if let Some(user) = caller.account().filter(|_| old.is_none()) {
            let [configure, write, read] =
                [".*"; 3].map(|all| Pattern::new(all).expect("it is valid"));
            let (user, vhost) = (user.clone(), name.shared());
            edits.push(Edit::PutPermission(
                Permission { user, vhost, configure, write, read }.into(),
            ));
        }
        Ok((edits, put_status(old.is_none())))
    });
    let status: Result<_> = editing.await;
    if let (Ok(_), Some(is_on), Some(vhost)) = (&status, form.tracing, caller.engine().vhost(&name))
    {
        caller.engine().set_tracing(&vhost, is_on.0);
    }
    status
}

pub(super) async fn delete(
    Administrator(caller): Administrator,
    Path(name): Path<Name>,
) -> Result<StatusCode> {
    let editing = caller.edit(|directory| {
        let status = delete_status(directory.vhost(&name).is_some())?;
        Ok((vec![Edit::DeleteVhost(name.shared())], status))
    });
    editing.await
}

/// A vhost runs on every node for as long as it exists, so there is nothing to start
pub(super) async fn start(
    Administrator(caller): Administrator,
    Path((name, node)): Path<(Name, Name)>,
) -> Result<StatusCode> {
    caller.own_vhost(&name)?;
    super::nodes::running(&caller.app, &node).map(|_| StatusCode::NO_CONTENT)
}

pub(super) async fn protect(
    Administrator(caller): Administrator,
    Path(name): Path<Name>,
    method: Method,
) -> Result<StatusCode> {
    change(&caller, &name, |spec| {
        spec.is_protected = method == Method::POST;
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}

/// Changes a vhost that must exist
pub(super) async fn change(
    caller: &Caller,
    name: &str,
    change: impl FnOnce(&mut VhostSpec) -> Result<StatusCode>,
) -> Result<StatusCode> {
    let editing = caller.edit(|directory| {
        let mut spec = VhostSpec::clone(directory.vhost(name).ok_or_else(|| caller.no_vhost())?);
        let status = change(&mut spec)?;
        Ok((vec![Edit::PutVhost(spec.into())], status))
    });
    editing.await
}
