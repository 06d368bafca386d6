//! Group types, and their specs.

use arneb_rpc::Timestamp;
use hyper::StatusCode;
use serde_json::{Value, json};

use super::metadata::single_pair;
use super::type_specs;
use crate::api::auth::Role;
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, parse_flag};
use crate::api::listing::Listing;
use crate::db::Selection;
use crate::model::{Group, GroupType, Metadata, new_id};

const KIND: &str = "Group type";

const LISTING: Listing<GroupType> = Listing {
    collection: "group_types",
    sort_keys: &[("name", "name")],
    text_filters: &[("name", "name"), ("description", "description")],
    filter: |_, selection, key, value| {
        if key == "is_public" && !value.eq_ignore_ascii_case("none") {
            selection.require("is_public = ?", &parse_flag(key, value)?);
        }
        Ok(key == "is_public")
    },
};

pub(in crate::api) fn routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    call.since(11)?;
    if method != "GET" || rest.len() > 1 {
        call.require(Role::Admin)?;
    }
    match (method, rest) {
        ("POST", []) => create(call),
        ("GET", []) => list(call),
        ("GET", [id]) => Ok(Reply::ok(json!({"group_type": view(call, &find(call, id)?)}))),
        ("PUT", [id]) => update(call, find(call, id)?),
        ("DELETE", [id]) => delete(call, &find(call, id)?),
        (_, [id, "group_specs", rest @ ..]) => spec_routes(call, method, find(call, id)?, rest),
        _ => Err(Fault::no_route()),
    }
}

fn spec_routes(call: &Call, method: &str, mut it: GroupType, rest: &[&str]) -> Result<Reply> {
    let missing = |key| Fault::not_found("Group spec", key);
    let add = |mut it: GroupType, specs: &Metadata| {
        it.specs.extend(specs.clone());
        type_specs::check(&it.specs)?;
        Result::<_>::Ok(call.tx.update(&it)?)
    };
    match (method, rest) {
        ("GET", []) => Ok(Reply::ok(json!({"group_specs": it.specs}))),
        ("GET", [key]) => {
            Ok(Reply::ok(json!({*key: it.specs.get(*key).ok_or_else(|| missing(key))?})))
        }
        ("POST", []) => {
            let specs = call.fields("group_specs")?.into_pairs()?;
            add(it, &specs)
                .map(|()| Reply::json(StatusCode::ACCEPTED, &json!({"group_specs": specs})))
        }
        ("PUT", [key]) => {
            let spec = single_pair(Fields::of("body", &call.body)?, key)?;
            add(it, &spec).map(|()| Reply::ok(json!(spec)))
        }
        ("DELETE", [key]) => {
            it.specs.remove(*key).ok_or_else(|| missing(key))?;
            Ok(call.tx.update(&it).map(|()| Reply::accepted())?)
        }
        _ => Err(Fault::no_route()),
    }
}

/// A private one is for administrators
pub(super) fn find(call: &Call, name_or_id: &str) -> Result<GroupType> {
    let found =
        call.tx.select::<GroupType>("WHERE id = ?1 OR name = ?1", &[&name_or_id])?.into_iter();
    let found =
        found.filter(|it| it.is_public || call.is_admin()).max_by_key(|it| it.id == name_or_id);
    found.ok_or_else(|| Fault::not_found(KIND, name_or_id))
}

fn list(call: &Call) -> Result<Reply> {
    let mut selection = Selection::all();
    if !call.is_admin() || call.parameter("is_public").is_none() {
        selection.require("is_public = ?", &true);
    }
    LISTING.page(call, selection)?.reply(|it| Ok(view(call, it)))
}

fn create(call: &Call) -> Result<Reply> {
    let fields = call.fields("group_type")?;
    let it = GroupType {
        id: new_id(),
        name: fields.required("name", Fields::name)?,
        description: fields.text("description")?,
        is_public: fields.flag("is_public")?.unwrap_or(true),
        specs: fields.pairs("group_specs")?.unwrap_or_default(),
        created_at: Timestamp::now(),
    };
    type_specs::check(&it.specs)?;
    check_name_is_free(call, &it)?;
    call.tx.insert(&it)?;
    Ok(Reply::json(StatusCode::ACCEPTED, &json!({"group_type": view(call, &it)})))
}

fn update(call: &Call, mut it: GroupType) -> Result<Reply> {
    let fields = call.fields("group_type")?;
    if ["name", "description", "is_public"].iter().all(|key| fields.get(key).is_none()) {
        return Err(Fault::bad_request(
            "Specify group type name, description or a combination thereof.",
        ));
    }
    if fields.get("name").is_some() {
        it.name = fields.required("name", Fields::name)?;
    }
    it.description = fields.text("description")?.or(it.description);
    it.is_public = fields.flag("is_public")?.unwrap_or(it.is_public);
    check_name_is_free(call, &it)?;
    call.tx.update(&it)?;
    Ok(Reply::ok(json!({"group_type": view(call, &it)})))
}

fn delete(call: &Call, it: &GroupType) -> Result<Reply> {
    if call.tx.exists::<Group>("WHERE group_type_id = ?1", &[&it.id])? {
        return Err(Fault::bad_request("Target group type is still in use."));
    }
    call.tx.delete::<GroupType>(&it.id)?;
    Ok(Reply::accepted())
}

fn check_name_is_free(call: &Call, it: &GroupType) -> Result<()> {
    if call.tx.exists::<GroupType>("WHERE name = ?1 AND id <> ?2", &[&it.name, &it.id])? {
        return Err(Fault::conflict(format!("Group Type {} already exists.", it.name)));
    }
    Ok(())
}

fn view(call: &Call, it: &GroupType) -> Value {
    let mut view = json!({"id": it.id, "name": it.name, "description": it.description, "is_public": it.is_public});
    if call.is_admin() {
        view["group_specs"] = json!(it.specs);
    }
    view
}
