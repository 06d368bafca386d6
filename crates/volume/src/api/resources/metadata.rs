//! The metadata of volumes and of snapshots.

use std::hash::{DefaultHasher, Hash, Hasher};

use hyper::StatusCode;
use serde_json::json;

use super::guards::invalid_volume;
use crate::api::call::{Call, Owned, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, check_pair_count};
use crate::model::{Metadata, Snapshot, Volume, VolumeStatus};

pub(in crate::api) trait Tagged: Owned {
    fn metadata(&mut self) -> &mut Metadata;
    fn store(&mut self, call: &Call) -> Result<()>;
}

impl Tagged for Volume {
    fn metadata(&mut self) -> &mut Metadata {
        &mut self.metadata
    }

    fn store(&mut self, call: &Call) -> Result<()> {
        if self.status == VolumeStatus::Maintenance {
            return Err(invalid_volume(self, "cannot be changed during maintenance"));
        }
        Ok(self.save(call.tx)?)
    }
}

impl Tagged for Snapshot {
    fn metadata(&mut self) -> &mut Metadata {
        &mut self.metadata
    }

    fn store(&mut self, call: &Call) -> Result<()> {
        Ok(self.save(call.tx)?)
    }
}

pub(in crate::api) fn list(call: &Call, mut record: impl Tagged) -> Reply {
    let etag = (call.version >= 15).then(|| format!("\"{}\"", fingerprint(record.metadata())));
    Reply { etag, ..Reply::ok(json!({"metadata": record.metadata()})) }
}

pub(in crate::api) fn merge(call: &Call, mut record: impl Tagged) -> Result<Reply> {
    let pairs = call.fields("metadata")?.into_pairs()?;
    change(call, &mut record, |metadata| metadata.extend(pairs))?;
    Ok(list(call, record))
}

pub(in crate::api) fn replace(call: &Call, mut record: impl Tagged) -> Result<Reply> {
    let pairs = call.fields("metadata")?.into_pairs()?;
    change(call, &mut record, |metadata| *metadata = pairs)?;
    Ok(list(call, record))
}

pub(in crate::api) fn show(mut record: impl Tagged, key: &str) -> Result<Reply> {
    let value = record.metadata().get(key).ok_or_else(|| missing(key))?;
    Ok(Reply::ok(json!({"meta": {key: value}})))
}

pub(in crate::api) fn set(call: &Call, mut record: impl Tagged, key: &str) -> Result<Reply> {
    let pair = single_pair(call.fields("meta")?, key)?;
    change(call, &mut record, |metadata| metadata.extend(pair))?;
    show(record, key)
}

pub(in crate::api) fn delete(call: &Call, mut record: impl Tagged, key: &str) -> Result<Reply> {
    record.metadata().get(key).ok_or_else(|| missing(key))?;
    change(call, &mut record, |metadata| _ = metadata.remove(key))?;
    Ok(Reply::empty(StatusCode::OK))
}

/// Reads a body that must hold the key of the path, and no other
pub(super) fn single_pair(fields: Fields, key: &str) -> Result<Metadata> {
    let pairs = fields.into_pairs()?;
    if !pairs.keys().eq([key]) {
        return Err(Fault::bad_request(
            "Request body and URI mismatch: send exactly the path's key.",
        ));
    }
    Ok(pairs)
}

fn change(call: &Call, record: &mut impl Tagged, edit: impl FnOnce(&mut Metadata)) -> Result<()> {
    if let Some(tags) = call.if_match.as_deref().filter(|&tags| call.version >= 15 && tags != "*") {
        let current = fingerprint(record.metadata());
        if !tags.split(',').any(|tag| tag.trim().trim_matches('"') == current) {
            return Err(Fault::new(
                StatusCode::PRECONDITION_FAILED,
                "The metadata has changed since it was read.",
            ));
        }
    }
    edit(record.metadata());
    check_pair_count(record.metadata())?;
    record.store(call)
}

fn fingerprint(metadata: &Metadata) -> String {
    let mut hasher = DefaultHasher::new();
    metadata.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

fn missing(key: &str) -> Fault {
    Fault::not_found("Metadata key", key)
}
