//! Where a backup's data is, by Cinder's names.
//!
//! A user chooses the container, and an imported record says all the rest. So a store is given only
//! a [`Place`], whose names have exactly the form that Cinder gives them. Such a name stays inside
//! its container, and is the beginning of no other backup's.

use serde_json::{Value, json};

use super::{Backup, StoreKind};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Place {
    pub(crate) kind: StoreKind,
    pub(crate) container: String,
    /// The prefix of its objects, or in Ceph its image
    pub(crate) name: String,
    /// The id under which it was stored. A record can be imported under another.
    pub(crate) stored_id: String,
    /// Whether it may be all of an image in Ceph, and not one of that image's snapshots
    pub(crate) may_be_whole_image: bool,
}

impl Place {
    pub(crate) fn has_the_data_of(&self, other: &Self) -> bool {
        self.name == other.name
            && (self.stored_id == other.stored_id
                || self.may_be_whole_image && other.may_be_whole_image)
    }
}

impl Backup {
    /// Returns `None` if it has no data, and as an error what is wrong with its row
    pub(crate) fn place(&self) -> Result<Option<Place>, &'static str> {
        let Some(container) = self.container.clone() else { return Ok(None) };
        let kind = self.kind().ok_or("its driver is none of posix, nfs, s3, swift and ceph")?;
        check_container(kind, &container)?;
        if !is_id(&self.id) || !is_id(&self.volume_id) {
            return Err("its id and its volume's must be UUIDs in lower case");
        }
        let names = match (kind, self.service_metadata.as_deref()) {
            (StoreKind::Ceph, None) => {
                let end = if self.snapshot_id.is_some() { "base" } else { &self.id };
                Some((self.image_name(end), self.id.clone()))
            }
            (StoreKind::Ceph, Some(text)) => self.read_base(text),
            (_, None) => return Ok(None),
            (_, Some(prefix)) => {
                self.id_in_prefix(kind, prefix).map(|id| (prefix.into(), id.into()))
            }
        };
        let (name, stored_id) =
            names.ok_or("its service_metadata does not name a backup of its volume")?;
        let may_be_whole_image = self.service_metadata.is_none();
        Ok(Some(Place { kind, container, name, stored_id, may_be_whole_image }))
    }

    /// Gives a new backup its `service_metadata`, and a container if it has none
    pub(crate) fn choose_place(&mut self, parent: Option<&Self>) {
        let (id, volume_id, time) =
            (&self.id, &self.volume_id, self.created_at.0.format("%Y%m%d%H%M%S"));
        let zone = self.zone.as_deref().unwrap_or_default();
        self.container.get_or_insert_with(|| format!("{}/{}/{id}", &id[..2], &id[2..4]));
        self.service_metadata = match (self.kind(), parent) {
            (Some(StoreKind::Folder), _) => Some(format!("volume_{volume_id}_{time}_backup_{id}")),
            // A parent that is a whole image must not be written to, and so gets no snapshots.
            (Some(StoreKind::Ceph), Some(parent)) if parent.service_metadata.is_some() => {
                self.container = parent.container.clone();
                parent.service_metadata.clone()
            }
            (Some(StoreKind::Ceph), _) => Some(json!({"base": self.image_name(id)}).to_string()),
            _ => Some(format!("volume_{volume_id}/{time}/az_{zone}_backup_{id}")),
        };
    }

    fn image_name(&self, end: &str) -> String {
        format!("volume-{}.backup.{end}", self.volume_id)
    }

    /// Returns the image that `{"base": NAME}` names, and the stored id
    fn read_base(&self, text: &str) -> Option<(String, String)> {
        let metadata: Value = serde_json::from_str(text).ok()?;
        let name = metadata["base"].as_str()?;
        let stored_id = match name.strip_prefix(&self.image_name(""))? {
            end if is_id(end) && self.parent_id.is_none() => end,
            end if is_id(end) || end == "base" => &self.id,
            _ => return None,
        };
        Some((name.into(), stored_id.into()))
    }

    fn id_in_prefix<'a>(&self, kind: StoreKind, prefix: &'a str) -> Option<&'a str> {
        let rest = prefix.strip_prefix("volume_")?.strip_prefix(&self.volume_id)?;
        let (middle, id) = rest.rsplit_once("_backup_")?;
        let (time, zone) = match kind {
            StoreKind::Folder => (middle.strip_prefix('_')?, ""),
            _ => middle.strip_prefix('/')?.split_once("/az_")?,
        };
        let is_time = time.len() == 14 && time.bytes().all(|byte| byte.is_ascii_digit());
        let is_zone = !zone.contains(|it: char| it == '/' || it.is_control());
        (is_time && is_zone && is_id(id)).then_some(id)
    }
}

fn check_container(kind: StoreKind, container: &str) -> Result<(), &'static str> {
    let is_name = |name: &str| !["", ".", ".."].contains(&name) && !name.contains(char::is_control);
    match kind {
        StoreKind::Folder if container.split('/').all(is_name) => Ok(()),
        StoreKind::Folder => Err("its container must be a relative path, with no . or .. in it"),
        _ if is_name(container) && !container.contains('/') => Ok(()),
        _ => Err("its container must be a name, with no / in it"),
    }
}

fn is_id(text: &str) -> bool {
    uuid::Uuid::try_parse(text).is_ok_and(|id| id.to_string() == text)
}
