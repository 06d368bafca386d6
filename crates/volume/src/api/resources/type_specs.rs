//! The extra specs of volume types.

use serde_json::json;

use super::metadata::single_pair;
use super::types;
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, check_pair_count, invalid};
use crate::model::{Metadata, VolumeType};

/// The others describe the storage, and are for administrators
const PUBLIC_SPECS: [&str; 3] = [VolumeType::ZONES_SPEC, "multiattach", "replication_enabled"];

pub(super) fn visible(call: &Call, volume_type: &VolumeType) -> Metadata {
    let mut specs = volume_type.extra_specs.clone();
    specs.retain(|key, _| call.is_admin() || PUBLIC_SPECS.contains(&key.as_str()));
    specs
}

pub(super) fn check(specs: &Metadata) -> Result<()> {
    let is_plain = |mark: char| mark.is_ascii_alphanumeric() || "-_:. /".contains(mark);
    if !specs.keys().all(|key| key.chars().all(is_plain)) {
        return Err(invalid("extra_specs", "keyed by letters, digits, spaces and - _ : . /"));
    }
    check_pair_count(specs)
}

pub(in crate::api) fn list(call: &Call, id: &str) -> Result<Reply> {
    Ok(Reply::ok(json!({"extra_specs": visible(call, &types::find(call, id)?)})))
}

pub(in crate::api) fn show(call: &Call, id: &str, key: &str) -> Result<Reply> {
    let value = visible(call, &types::find(call, id)?).remove(key).ok_or_else(|| missing(key))?;
    Ok(Reply::ok(json!({key: value})))
}

pub(in crate::api) fn merge(call: &Call, id: &str) -> Result<Reply> {
    let specs = call.fields("extra_specs")?.into_pairs()?;
    add(call, id, &specs)?;
    Ok(Reply::ok(json!({"extra_specs": specs})))
}

pub(in crate::api) fn set(call: &Call, id: &str, key: &str) -> Result<Reply> {
    let spec = single_pair(Fields::of("body", &call.body)?, key)?;
    add(call, id, &spec)?;
    Ok(Reply::ok(json!(spec)))
}

pub(in crate::api) fn delete(call: &Call, id: &str, key: &str) -> Result<Reply> {
    let mut volume_type = types::find(call, id)?;
    volume_type.extra_specs.remove(key).ok_or_else(|| missing(key))?;
    call.tx.update(&volume_type)?;
    Ok(Reply::accepted())
}

fn add(call: &Call, id: &str, specs: &Metadata) -> Result<()> {
    let mut volume_type = types::find(call, id)?;
    volume_type.extra_specs.extend(specs.clone());
    check(&volume_type.extra_specs)?;
    Ok(call.tx.update(&volume_type)?)
}

fn missing(key: &str) -> Fault {
    Fault::not_found("Extra spec", key)
}
