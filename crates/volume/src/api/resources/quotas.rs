//! Quotas: showing them, setting them, and holding requests to them.

use std::collections::HashMap;

use hyper::StatusCode;
use serde_json::{Map, Value, json};

use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{INTEGER_MAX, TEXT_CHARS_MAX, invalid};
use crate::db::Selection;
use crate::model::backup::Backup;
use crate::model::quota::{ALL_TYPES, Limits, Owner, Resource, UNLIMITED};
use crate::model::{Group, Usage, VolumeType};

/// One line of a quota set
struct Quota {
    /// `gigabytes`, or `gigabytes_TYPENAME`
    name: String,
    resource: Resource,
    type_id: String,
}

impl Quota {
    fn overall(resource: Resource) -> Self {
        Self { name: resource.to_string(), resource, type_id: ALL_TYPES.into() }
    }

    fn of_type(volume_type: &VolumeType) -> [Self; 3] {
        Resource::BY_TYPE.map(|resource| Self {
            name: format!("{resource}_{}", volume_type.name),
            resource,
            type_id: volume_type.id.clone(),
        })
    }

    fn all(call: &Call) -> Result<Vec<Self>> {
        let overall = Resource::BY_TYPE.into_iter().chain(Resource::OTHERS).map(Self::overall);
        // As in Cinder, the private types of other projects are listed too.
        let types: Vec<VolumeType> = call.tx.select("", &[])?;
        Ok(overall.chain(types.iter().flat_map(Self::of_type)).collect())
    }
}

/// A project's limits and usage
struct Account {
    limits: Limits,
    by_type: HashMap<String, Usage>,
    /// The count of its backups, and their GiB
    backups: (i64, i64),
    group_count: i64,
}

impl Account {
    fn load(call: &Call, project_id: &str) -> Result<Self> {
        let backups = Backup::usage_of(call.tx, project_id)?;
        let mut groups = Selection::<Group>::all();
        groups.require("project_id = ?", &project_id);
        let group_count = groups.total(call.tx, "COUNT(*)")?;
        Ok(Self { backups, group_count, ..Self::of_volumes(call, project_id)? })
    }

    /// Leaves out backups and groups. Their usage is a sum over their rows, which a new volume should not wait for
    fn of_volumes(call: &Call, project_id: &str) -> Result<Self> {
        let limits = Owner::Project(project_id).limits(call.tx)?;
        Ok(Self {
            limits,
            by_type: Usage::of_project(call.tx, project_id)?,
            backups: (0, 0),
            group_count: 0,
        })
    }

    fn limit(&self, quota: &Quota) -> i64 {
        self.limits.get(quota.resource, &quota.type_id)
    }

    /// Returns how much is in use, and how much is reserved
    fn usage(&self, quota: &Quota) -> (i64, i64) {
        match (quota.resource, quota.type_id.as_str()) {
            (Resource::Backups, _) => (self.backups.0, 0),
            (Resource::BackupGigabytes, _) => (self.backups.1, 0),
            (Resource::Groups, _) => (self.group_count, 0),
            (resource, ALL_TYPES) => resource.share_of(self.by_type.values().sum()),
            (resource, type_id) => {
                resource.share_of(self.by_type.get(type_id).copied().unwrap_or_default())
            }
        }
    }

    fn admit(&self, quota: &Quota, asked: i64) -> Result<()> {
        let (limit, (in_use, reserved)) = (self.limit(quota), self.usage(quota));
        let taken = in_use + reserved;
        if asked == 0 || limit == UNLIMITED || taken + asked <= limit {
            return Ok(());
        }
        let exception = match quota.resource {
            Resource::Volumes => "VolumeLimitExceeded",
            Resource::Snapshots => "SnapshotLimitExceeded",
            Resource::Backups => "BackupLimitExceeded",
            Resource::Groups => "GroupLimitExceeded",
            Resource::BackupGigabytes => "VolumeBackupSizeExceedsAvailableQuota",
            Resource::PerVolumeGigabytes => "VolumeSizeExceedsLimit",
            _ => "VolumeSizeExceedsAvailableQuota",
        };
        Err(Fault::over_limit(format!(
            "{exception}: Quota '{}' exceeded. Requested {asked}, quota is {limit} and {taken} has been consumed.",
            quota.name
        )))
    }

    fn admit_usage(&self, quotas: &[Quota], more: Usage) -> Result<()> {
        quotas.iter().try_for_each(|quota| self.admit(quota, quota.resource.share_of(more).0))
    }
}

/// Checks that a project may use `more`, and have a volume of `volume_size`
pub(super) fn admit(
    call: &Call,
    project_id: &str,
    volume_type: &VolumeType,
    more: Usage,
    volume_size: Option<i64>,
) -> Result<()> {
    let account = Account::of_volumes(call, project_id)?;
    account.admit(&Quota::overall(Resource::PerVolumeGigabytes), volume_size.unwrap_or(0))?;
    account.admit_usage(&Resource::BY_TYPE.map(Quota::overall), more)?;
    account.admit_usage(&Quota::of_type(volume_type), more)
}

/// Checks that a project may have one more backup, of so many GiB
pub(super) fn admit_backup(call: &Call, project_id: &str, size: i64) -> Result<()> {
    let account = Account::load(call, project_id)?;
    account.admit(&Quota::overall(Resource::Backups), 1)?;
    account.admit(&Quota::overall(Resource::BackupGigabytes), size)
}

pub(super) fn admit_group(call: &Call, project_id: &str) -> Result<()> {
    Account::load(call, project_id)?.admit(&Quota::overall(Resource::Groups), 1)
}

/// Checks that a project may move some of what it has to another type
pub(super) fn admit_to_type(
    call: &Call,
    project_id: &str,
    volume_type: &VolumeType,
    moved: Usage,
) -> Result<()> {
    Account::load(call, project_id)?.admit_usage(&Quota::of_type(volume_type), moved)
}

pub(in crate::api) fn show(call: &Call, project_id: &str) -> Result<Reply> {
    let set = if call.flag("usage")? {
        let account = Account::load(call, project_id)?;
        let lines = Quota::all(call)?.into_iter().map(|quota| {
            let (limit, (in_use, reserved)) = (account.limit(&quota), account.usage(&quota));
            (quota.name, json!({"limit": limit, "in_use": in_use, "reserved": reserved}))
        });
        lines.collect()
    } else {
        view(call, Owner::Project(project_id))?
    };
    Ok(reply_with_id("quota_set", project_id, set))
}

pub(in crate::api) fn show_defaults(call: &Call, project_id: &str) -> Result<Reply> {
    Ok(reply_with_id("quota_set", project_id, view(call, Owner::DEFAULT)?))
}

pub(in crate::api) fn show_class(call: &Call, class: &str) -> Result<Reply> {
    Ok(reply_with_id("quota_class_set", class, view(call, Owner::Class(class))?))
}

pub(in crate::api) fn update(call: &Call, project_id: &str) -> Result<Reply> {
    store(call, "quota_set", Owner::Project, project_id)
}

pub(in crate::api) fn update_class(call: &Call, class: &str) -> Result<Reply> {
    store(call, "quota_class_set", Owner::Class, class)
}

pub(in crate::api) fn reset(call: &Call, project_id: &str) -> Result<Reply> {
    Owner::Project(project_id).clear(call.tx)?;
    Ok(Reply::empty(StatusCode::OK))
}

pub(in crate::api) fn limits(call: &Call) -> Result<Reply> {
    let other = call.parameter("project_id").filter(|_| call.version >= 39 && call.is_admin());
    let account = Account::load(call, other.unwrap_or(&call.caller.project_id))?;
    let mut absolute = Map::new();
    for (resource, limit_key, usage_key) in [
        (Resource::Volumes, "maxTotalVolumes", "totalVolumesUsed"),
        (Resource::Snapshots, "maxTotalSnapshots", "totalSnapshotsUsed"),
        (Resource::Gigabytes, "maxTotalVolumeGigabytes", "totalGigabytesUsed"),
        (Resource::Backups, "maxTotalBackups", "totalBackupsUsed"),
        (Resource::BackupGigabytes, "maxTotalBackupGigabytes", "totalBackupGigabytesUsed"),
    ] {
        let quota = Quota::overall(resource);
        absolute.insert(limit_key.into(), account.limit(&quota).into());
        absolute.insert(usage_key.into(), account.usage(&quota).0.into());
    }
    Ok(Reply::ok(json!({"limits": {"rate": [], "absolute": absolute}})))
}

fn store<'a>(
    call: &Call,
    key: &str,
    owner: fn(&'a str) -> Owner<'a>,
    name: &'a str,
) -> Result<Reply> {
    if name.chars().count() > TEXT_CHARS_MAX {
        return Err(invalid("id", format!("at most {TEXT_CHARS_MAX} characters long")));
    }
    let (fields, quotas) = (call.fields(key)?, Quota::all(call)?);
    // Clients repeat in the body whose quotas these are.
    for key in fields.keys().filter(|key| !["id", "tenant_id", "class_name"].contains(key)) {
        let quota = quotas.iter().find(|quota| quota.name == key);
        let quota =
            quota.ok_or_else(|| Fault::bad_request(format!("Bad key in quota set: {key}.")))?;
        if let Some(limit) = fields.integer(key, UNLIMITED..=INTEGER_MAX)? {
            check_covers_usage(call, owner(name), quota, limit)?;
            owner(name).set(call.tx, quota.resource, &quota.type_id, limit)?;
        }
    }
    Ok(Reply::ok(json!({key: view(call, owner(name))?})))
}

/// As in Cinder, a project's first limit of a kind may be below its usage, and later ones may not
fn check_covers_usage(call: &Call, owner: Owner, quota: &Quota, limit: i64) -> Result<()> {
    let Owner::Project(project_id) = owner else { return Ok(()) };
    if limit == UNLIMITED || !owner.has_set(call.tx, quota.resource, &quota.type_id)? {
        return Ok(());
    }
    let (in_use, reserved) = Account::load(call, project_id)?.usage(quota);
    let (name, taken) = (&quota.name, in_use + reserved);
    if limit < taken {
        return Err(Fault::bad_request(format!(
            "Quota {name} limit must be equal or greater than existing resources. \
             Current usage is {taken} and the requested limit is {limit}."
        )));
    }
    Ok(())
}

fn view(call: &Call, owner: Owner) -> Result<Map<String, Value>> {
    let limits = owner.limits(call.tx)?;
    let line = |quota: Quota| (quota.name, limits.get(quota.resource, &quota.type_id).into());
    Ok(Quota::all(call)?.into_iter().map(line).collect())
}

fn reply_with_id(key: &str, id: &str, mut set: Map<String, Value>) -> Reply {
    set.insert("id".into(), id.into());
    Reply::ok(json!({key: set}))
}
