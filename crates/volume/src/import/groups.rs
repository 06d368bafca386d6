//! Groups and their snapshots.

use std::collections::HashMap;

use super::Error;
use super::catalog::Catalog;
use super::rows::Reader;
use crate::model::{Group, GroupSnapshot, GroupStatus, IdList};

const LASTING: [GroupStatus; 3] =
    [GroupStatus::Available, GroupStatus::Error, GroupStatus::ErrorDeleting];

pub(super) fn read(
    reader: &mut Reader,
    catalog: &Catalog,
) -> Result<(Vec<Group>, Vec<GroupSnapshot>), Error> {
    let mut type_ids = HashMap::<_, Vec<_>>::new();
    reader.table("group_volume_type_mapping", "group_id volume_type_id", |row| {
        type_ids
            .entry(row.required("group_id")?)
            .or_default()
            .push(row.required("volume_type_id")?);
        Ok(())
    })?;
    let columns = "id project_id user_id name description status group_type_id availability_zone host cluster_name \
        group_snapshot_id source_group_id created_at";
    let groups = reader.table("groups", columns, |row| {
        let (id, group_type_id) = (row.required("id")?, row.required("group_type_id")?);
        if catalog.group_types.iter().all(|it| it.id != group_type_id) {
            return Err(format!("its group type {group_type_id} is deleted"));
        }
        Ok(Group {
            project_id: row.required("project_id")?,
            user_id: row.required("user_id")?,
            name: row.text("name"),
            description: row.text("description"),
            status: row.status("status", GroupStatus::parse, &LASTING)?,
            is_changing: false,
            group_type_id,
            volume_type_ids: IdList(type_ids.remove(&id).unwrap_or_default()),
            zone: row.text("availability_zone"),
            backend: super::volumes::backend(row),
            group_snapshot_id: row.name("group_snapshot_id"),
            source_group_id: row.name("source_group_id"),
            created_at: row.created_at()?,
            id,
        })
    })?;
    let by_id = HashMap::<_, _>::from_iter(groups.iter().map(|it| (&it.id, it)));
    let columns = "id group_id project_id user_id name description status created_at";
    let snapshots = reader.table("group_snapshots", columns, |row| {
        let group = by_id
            .get(&row.required("group_id")?)
            .ok_or("its group is deleted, or cannot be taken")?;
        Ok(GroupSnapshot {
            id: row.required("id")?,
            group_id: group.id.clone(),
            project_id: row.required("project_id")?,
            user_id: row.required("user_id")?,
            name: row.text("name"),
            description: row.text("description"),
            status: row.status("status", GroupStatus::parse, &LASTING)?,
            is_changing: false,
            group_type_id: group.group_type_id.clone(),
            created_at: row.created_at()?,
        })
    })?;
    Ok((groups, snapshots))
}
