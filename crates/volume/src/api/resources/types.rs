//! Volume types, and who may use them.

use arneb_rpc::Timestamp;
use serde_json::{Value, json};

use super::{type_specs, volume_actions};
use crate::api::auth::Role;
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, parse_flag};
use crate::api::listing::{self, Listing};
use crate::db::Selection;
use crate::model::{DefaultType, Group, Snapshot, Volume, VolumeType, new_id};

/// Every quota set lists them all
const TYPES_MAX: i64 = 1000;
const KIND: &str = "Volume type";
const IS_PUBLIC: &str = "os-volume-type-access:is_public";
/// Holds for the types that the project `?` may use
const IS_USABLE: &str =
    "is_public = 1 OR id IN (SELECT type_id FROM type_access WHERE project_id = ?)";

pub(super) const LISTING: Listing<VolumeType> = Listing {
    collection: "volume_types",
    sort_keys: &[("name", "name")],
    text_filters: &[("name", "name"), ("description", "description")],
    filter,
};

/// A private type is as good as missing to those who may not use it
pub(in crate::api) fn find(call: &Call, id: &str) -> Result<VolumeType> {
    let mut selection = visible(call);
    selection.require("id = ?", &id);
    selection.fetch(call.tx)?.pop().ok_or_else(|| Fault::not_found(KIND, id))
}

pub(super) fn find_by_name_or_id(call: &Call, name_or_id: &str) -> Result<VolumeType> {
    let mut selection = visible(call);
    selection.require("id = ? OR name = ?", &name_or_id);
    let found = selection.fetch(call.tx)?.into_iter().max_by_key(|it| it.id == name_or_id);
    found.ok_or_else(|| Fault::not_found(KIND, name_or_id))
}

fn visible(call: &Call) -> Selection<VolumeType> {
    let mut selection = Selection::all();
    if !call.is_admin() {
        selection.require(IS_USABLE, &call.caller.project_id);
    }
    selection
}

pub(in crate::api) fn list(call: &Call) -> Result<Reply> {
    let mut selection = visible(call);
    if call.parameter("is_public").is_none() {
        selection.require(IS_USABLE, &call.caller.project_id);
    }
    LISTING.page(call, selection)?.reply(|volume_type| Ok(full_view(call, volume_type)))
}

pub(in crate::api) fn show(call: &Call, id: &str) -> Result<Reply> {
    let volume_type = if id == "default" { default(call)? } else { find(call, id)? };
    Ok(Reply::ok(json!({"volume_type": full_view(call, &volume_type)})))
}

/// Returns the type that a volume gets if none is asked for
pub(super) fn default(call: &Call) -> Result<VolumeType> {
    if let Some(DefaultType { type_id, .. }) = call.tx.find(&call.caller.project_id)? {
        return find(call, &type_id);
    }
    match &call.settings.default_type {
        Some(name) => find_by_name_or_id(call, name),
        None => Ok(VolumeType::built_in(call.tx)?),
    }
}

pub(in crate::api) fn create(call: &Call) -> Result<Reply> {
    let fields = call.fields("volume_type")?;
    let volume_type = VolumeType {
        id: new_id(),
        name: fields.required("name", Fields::name)?,
        description: fields.text("description")?,
        is_public: fields.flag(IS_PUBLIC)?.or(fields.flag("is_public")?).unwrap_or(true),
        extra_specs: fields.pairs("extra_specs")?.unwrap_or_default(),
        qos_specs_id: None,
        created_at: Timestamp::now(),
    };
    type_specs::check(&volume_type.extra_specs)?;
    check_name_is_free(call, &volume_type)?;
    if Selection::<VolumeType>::all().total(call.tx, "COUNT(*)")? >= TYPES_MAX {
        return Err(Fault::over_limit(format!("There can be at most {TYPES_MAX} volume types.")));
    }
    call.tx.insert(&volume_type)?;
    let mut view = view(call, &volume_type);
    view[IS_PUBLIC] = volume_type.is_public.into();
    Ok(Reply::ok(json!({"volume_type": view})))
}

pub(in crate::api) fn update(call: &Call, id: &str) -> Result<Reply> {
    let (mut volume_type, fields) = (find(call, id)?, call.fields("volume_type")?);
    if ["name", "description", "is_public"].iter().all(|key| fields.get(key).is_none()) {
        return Err(Fault::bad_request(
            "Specify volume type name, description, is_public or a combination thereof.",
        ));
    }
    let is_built_in = id == VolumeType::built_in(call.tx)?.id;
    if fields.get("name").is_some() {
        volume_type.name = fields.required("name", Fields::name)?;
    }
    volume_type.description = fields.text("description")?.or(volume_type.description);
    volume_type.is_public = fields.flag("is_public")?.unwrap_or(volume_type.is_public);
    if is_built_in && !volume_type.is_public {
        return Err(Fault::bad_request("The default volume type must stay public."));
    } else if is_built_in
        && id != VolumeType::DEFAULT_ID
        && volume_type.name != VolumeType::DEFAULT_NAME
    {
        return Err(Fault::bad_request("The default volume type must keep its name."));
    }
    check_name_is_free(call, &volume_type)?;
    call.tx.update(&volume_type)?;
    Ok(Reply::ok(json!({"volume_type": view(call, &volume_type)})))
}

pub(in crate::api) fn delete(call: &Call, id: &str) -> Result<Reply> {
    let name = find(call, id)?.name;
    let clauses = "WHERE type_id = ?1";
    if id == VolumeType::built_in(call.tx)?.id
        || call.settings.default_type == Some(name)
        || call.tx.exists::<DefaultType>(clauses, &[&id])?
    {
        return Err(Fault::bad_request("The default volume type cannot be deleted."));
    }
    let is_in_a_group =
        call.tx.exists::<Group>("WHERE volume_type_ids LIKE '%' || ?1 || '%'", &[&id])?;
    if is_in_a_group || is_in_use(call, id)? {
        return Err(Fault::bad_request("Target volume type is still in use."));
    }
    call.tx.execute("DELETE FROM quota_limits WHERE type_id = ?1", &[&id])?;
    call.tx.delete::<VolumeType>(id)?;
    Ok(Reply::accepted())
}

pub(super) fn is_in_use(call: &Call, id: &str) -> Result<bool> {
    let clauses = "WHERE type_id = ?1";
    Ok(call.tx.exists::<Volume>(clauses, &[&id])? || call.tx.exists::<Snapshot>(clauses, &[&id])?)
}

/// Checks that a project may use a type
pub(super) fn check_usable_by(
    call: &Call,
    volume_type: &VolumeType,
    project_id: &str,
) -> Result<()> {
    if !volume_type.is_public && !volume_type.projects(call.tx)?.iter().any(|it| it == project_id) {
        return Err(Fault::bad_request(format!(
            "The project {project_id} has no access to the volume type {}.",
            volume_type.id
        )));
    }
    Ok(())
}

pub(in crate::api) fn list_access(call: &Call, id: &str) -> Result<Reply> {
    call.require(Role::Admin)?;
    let volume_type = find(call, id)?;
    if volume_type.is_public {
        return Err(Fault::not_found("The access list of the public volume type", id));
    }
    let projects = volume_type.projects(call.tx)?.into_iter();
    let access: Value =
        projects.map(|it| json!({"volume_type_id": id, "project_id": it})).collect();
    Ok(Reply::ok(json!({"volume_type_access": access})))
}

pub(in crate::api) fn change_access(call: &Call, id: &str) -> Result<Reply> {
    let (action, arguments) = call.action()?;
    let (volume_type, project) = (find(call, id)?, arguments.required("project", Fields::name)?);
    if volume_type.is_public {
        return Err(Fault::bad_request(
            "Type access modification is not applicable to public volume type.",
        ));
    }
    let sql = match (action, volume_type.projects(call.tx)?.contains(&project)) {
        ("addProjectAccess", false) => "INSERT INTO type_access VALUES (?1, ?2)",
        ("addProjectAccess", true) => {
            return Err(Fault::conflict("The project has access already."));
        }
        ("removeProjectAccess", true) => {
            "DELETE FROM type_access WHERE type_id = ?1 AND project_id = ?2"
        }
        ("removeProjectAccess", false) => {
            return Err(Fault::not_found("Access for the project", &project));
        }
        _ => return Err(volume_actions::unknown_action(action)),
    };
    call.tx.execute(sql, &[&id, &project])?;
    Ok(Reply::accepted())
}

fn check_name_is_free(call: &Call, volume_type: &VolumeType) -> Result<()> {
    if VolumeType::named(call.tx, &volume_type.name)?.is_some_and(|it| it.id != volume_type.id) {
        return Err(Fault::conflict(format!("Volume Type {} already exists.", volume_type.name)));
    }
    Ok(())
}

fn view(call: &Call, volume_type: &VolumeType) -> Value {
    json!({
        "id": volume_type.id,
        "name": volume_type.name,
        "description": volume_type.description,
        "is_public": volume_type.is_public,
        "extra_specs": type_specs::visible(call, volume_type),
    })
}

fn full_view(call: &Call, volume_type: &VolumeType) -> Value {
    let mut view = view(call, volume_type);
    view[IS_PUBLIC] = volume_type.is_public.into();
    if call.is_admin() {
        view["qos_specs_id"] = json!(volume_type.qos_specs_id);
    }
    view
}

fn filter(
    call: &Call,
    selection: &mut Selection<VolumeType>,
    key: &str,
    value: &str,
) -> Result<bool> {
    match key {
        "is_public" if value.eq_ignore_ascii_case("none") => {}
        "is_public" if parse_flag(key, value)? => {
            selection.require(IS_USABLE, &call.caller.project_id)
        }
        "is_public" => selection.require("is_public = ?", &false),
        "extra_specs" if call.version >= 52 => {
            let wanted = listing::pairs(key, value)?;
            let mut types: Vec<VolumeType> = call.tx.select("", &[])?;
            types.retain(|it| {
                let specs = type_specs::visible(call, it);
                wanted.iter().all(|(key, value)| match key.as_str() {
                    VolumeType::ZONES_SPEC => specs.contains_key(key) && it.allows_zone(value),
                    _ => specs.get(key) == Some(value),
                })
            });
            selection.is_among("id", types.iter().map(|it| it.id.as_str()));
        }
        _ => return Ok(false),
    }
    Ok(true)
}
