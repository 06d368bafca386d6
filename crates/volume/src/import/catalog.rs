//! What administrators have set up: types, QoS specs and quotas.

use std::collections::BTreeMap;

use super::Error;
use super::rows::{Problem, Reader, Row};
use crate::model::quota::{ALL_TYPES, Resource};
use crate::model::{Consumer, DefaultType, Encryption, GroupType, QosSpecs, VolumeType};

pub(super) struct Catalog {
    pub(super) qos_specs: Vec<QosSpecs>,
    pub(super) types: Vec<VolumeType>,
    /// A private type's id, and a project that may use it
    pub(super) access: Vec<(String, String)>,
    pub(super) encryptions: Vec<Encryption>,
    pub(super) default_types: Vec<DefaultType>,
    pub(super) group_types: Vec<GroupType>,
    /// Of two for the same thing, the later counts
    pub(super) limits: Vec<Limit>,
}

pub(super) struct Limit {
    pub(super) is_class: bool,
    pub(super) owner: String,
    pub(super) resource: Resource,
    pub(super) type_id: String,
    pub(super) value: i64,
}

impl Catalog {
    pub(super) fn read(
        reader: &mut Reader,
        default_quotas: &BTreeMap<String, i64>,
    ) -> Result<Self, Error> {
        let qos_specs = read_qos_specs(reader)?;
        let mut specs = reader.pairs("volume_type_extra_specs", "volume_type_id key value")?;
        let types = reader.table(
            "volume_types",
            "id name description is_public qos_specs_id created_at",
            |row| {
                let id = row.required("id")?;
                Ok(VolumeType {
                    name: row.required("name")?,
                    description: row.text("description"),
                    is_public: row.flag("is_public"),
                    extra_specs: specs.remove(&id).unwrap_or_default(),
                    qos_specs_id: row
                        .name("qos_specs_id")
                        .filter(|id| qos_specs.iter().any(|it| it.id == *id)),
                    created_at: row.created_at()?,
                    id,
                })
            },
        )?;
        // Cinder leaves some rows of a type that it deletes.
        let is_live = |id: &String| types.iter().any(|it| it.id == *id);
        let of_project =
            |row: &Row| Ok((row.required("volume_type_id")?, row.required("project_id")?));
        let mut access =
            reader.table("volume_type_projects", "volume_type_id project_id", of_project)?;
        access.retain(|(type_id, _)| is_live(type_id));
        let defaults = reader
            .table("default_volume_types", "project_id volume_type_id", of_project)?
            .into_iter();
        let default_types = defaults
            .filter(|(type_id, _)| is_live(type_id))
            .map(|(type_id, id)| DefaultType { id, type_id })
            .collect();
        let columns = "volume_type_id encryption_id provider control_location cipher key_size created_at updated_at";
        let mut encryptions = reader.table("encryption", columns, encryption)?;
        encryptions.retain(|it| is_live(&it.id));
        let (group_types, limits) =
            (read_group_types(reader)?, read_limits(reader, default_quotas, &types)?);
        Ok(Self { qos_specs, types, access, encryptions, default_types, group_types, limits })
    }
}

/// A row with no parent has the name as its value, and its children are the specs
fn read_qos_specs(reader: &mut Reader) -> Result<Vec<QosSpecs>, Error> {
    let mut children = reader.pairs("quality_of_service_specs", "specs_id key value")?;
    let parents = reader.table("quality_of_service_specs", "id specs_id value created_at", |row| {
        if row.name("specs_id").is_some() {
            return Ok(None);
        }
        let id = row.required("id")?;
        let mut specs = children.remove(&id).unwrap_or_default();
        let consumer = specs
            .remove("consumer")
            .and_then(|it| Consumer::parse(&it))
            .unwrap_or(Consumer::BackEnd);
        Ok(Some(QosSpecs {
            id,
            name: row.required("value")?,
            consumer,
            specs,
            created_at: row.created_at()?,
        }))
    });
    Ok(parents?.into_iter().flatten().collect())
}

fn encryption(row: &Row) -> Result<Encryption, Problem> {
    Ok(Encryption {
        id: row.required("volume_type_id")?,
        encryption_id: row.required("encryption_id")?,
        provider: row.required("provider")?,
        control_location: row.name("control_location").unwrap_or("front-end".into()),
        cipher: row.name("cipher"),
        key_size: row.integer("key_size")?,
        created_at: row.created_at()?,
        updated_at: row.time("updated_at")?,
    })
}

fn read_group_types(reader: &mut Reader) -> Result<Vec<GroupType>, Error> {
    let mut specs = reader.pairs("group_type_specs", "group_type_id key value")?;
    reader.table("group_types", "id name description is_public created_at", |row| {
        let id = row.required("id")?;
        Ok(GroupType {
            name: row.required("name")?,
            description: row.text("description"),
            is_public: row.flag("is_public"),
            specs: specs.remove(&id).unwrap_or_default(),
            created_at: row.created_at()?,
            id,
        })
    })
}

/// A limit on a type that is gone means nothing to Cinder either, and is left out
fn read_limits(
    reader: &mut Reader,
    default_quotas: &BTreeMap<String, i64>,
    types: &[VolumeType],
) -> Result<Vec<Limit>, Error> {
    let limit = |is_class, owner, name: &str, value| {
        let of_type = || {
            let (resource, type_name) = name.split_once('_')?;
            Some((
                Resource::parse(resource)?,
                types.iter().find(|it| it.name == type_name)?.id.clone(),
            ))
        };
        let (resource, type_id) =
            Resource::parse(name).map(|it| (it, ALL_TYPES.into())).or_else(of_type)?;
        Some(Limit { is_class, owner, resource, type_id, value })
    };
    let mut limits = Vec::from_iter(
        default_quotas.iter().map(|(name, value)| limit(true, "default".into(), name, *value)),
    );
    for (is_class, table, owner, columns) in [
        (true, "quota_classes", "class_name", "class_name resource hard_limit"),
        (false, "quotas", "project_id", "project_id resource hard_limit"),
    ] {
        let convert = |row: &Row| {
            Ok(limit(
                is_class,
                row.required(owner)?,
                &row.required("resource")?,
                row.integer("hard_limit")?.unwrap_or(-1),
            ))
        };
        limits.extend(reader.table(table, columns, convert)?);
    }
    Ok(limits.into_iter().flatten().collect())
}
