//! The type that a project's volumes get if none is asked for.

use hyper::StatusCode;
use serde_json::{Value, json};

use super::types;
use crate::api::auth::Role;
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, TEXT_CHARS_MAX, invalid};
use crate::model::DefaultType;

pub(in crate::api) fn routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    call.since(62)?;
    call.require(Role::Admin)?;
    match (method, rest) {
        ("GET", []) => {
            let all = call.tx.select("ORDER BY id", &[])?;
            Ok(Reply::ok(json!({"default_types": all.iter().map(view).collect::<Value>()})))
        }
        ("GET", [project_id]) => {
            Ok(Reply::ok(json!({"default_type": view(&find(call, project_id)?)})))
        }
        ("PUT", [project_id]) => set(call, project_id),
        ("DELETE", [project_id]) => {
            call.tx.delete::<DefaultType>(&find(call, project_id)?.id)?;
            Ok(Reply::empty(StatusCode::NO_CONTENT))
        }
        _ => Err(Fault::no_route()),
    }
}

fn find(call: &Call, project_id: &str) -> Result<DefaultType> {
    call.tx
        .find(project_id)?
        .ok_or_else(|| Fault::not_found("Default type for project", project_id))
}

fn set(call: &Call, project_id: &str) -> Result<Reply> {
    if project_id.chars().count() > TEXT_CHARS_MAX {
        return Err(invalid("project_id", format!("at most {TEXT_CHARS_MAX} characters long")));
    }
    let name = call.fields("default_type")?.required("volume_type", Fields::name)?;
    let volume_type = types::find_by_name_or_id(call, &name).map_err(Fault::into_bad_request)?;
    types::check_usable_by(call, &volume_type, project_id)?;
    let default = DefaultType { id: project_id.into(), type_id: volume_type.id };
    call.tx.delete::<DefaultType>(project_id)?;
    call.tx.insert(&default)?;
    Ok(Reply::ok(json!({"default_type": view(&default)})))
}

fn view(default: &DefaultType) -> Value {
    json!({"project_id": default.id, "volume_type_id": default.type_id})
}
