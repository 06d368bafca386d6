//! What volumes have to do with images: being filled from one, being uploaded, and image metadata.

use hyper::StatusCode;
use serde_json::{Value, json};

use super::guards::{self, invalid_volume};
use super::volume_actions::begin;
use crate::api::auth::Role;
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, check_pair_count, invalid};
use crate::api::questions::{Answer, Question};
use crate::model::VolumeStatus::{Available, Downloading, Error, Reserved, Uploading};
use crate::model::{
    DiskFormat, FollowUp, GIB, Image, ImageSource, ImageTarget, Task, Volume, VolumeType,
};
use crate::peers::SealedToken;

/// An image that Glance has shown to the caller
pub(super) struct Shown<'a> {
    pub(super) image: &'a Image,
    token: &'a SealedToken,
}

pub(super) fn find<'a>(call: &'a Call, id_or_name: &str) -> Result<Shown<'a>> {
    match call.answer.get() {
        Some(Answer::Image(image, token)) => Ok(Shown { image, token }),
        _ => Err(Question::Image(id_or_name.into()).into()),
    }
}

impl Shown<'_> {
    /// Checks, as far as Glance's record tells, that it can fill a volume of this size
    pub(super) fn source_for(&self, call: &Call, size_gib: i64) -> Result<Box<ImageSource>> {
        let (image, size_gib) = (self.image, size_gib.cast_unsigned());
        let refuse = |problem: String| {
            Err(Fault::bad_request(format!(
                "Invalid input received: Image {} {problem}.",
                image.id
            )))
        };
        let size_bytes = image.size.unwrap_or(0);
        let needed_gib =
            [image.size, image.virtual_size].map(|bytes| bytes.unwrap_or(0).div_ceil(GIB));
        let needed_gib = needed_gib.into_iter().chain(image.min_disk).max().unwrap_or(0);
        let format = image.disk_format.as_deref().unwrap_or_default();
        let container = image.container_format.as_deref().unwrap_or_default();
        if image.status != "active" {
            return refuse("is not active".into());
        } else if needed_gib > size_gib {
            return refuse(format!("needs a volume of {needed_gib} GiB, not {size_gib}"));
        } else if size_bytes == 0 {
            return refuse("holds no data".into());
        } else if matches!(container, "compressed" | "ova" | "docker") {
            return refuse(format!("has the container format {container}; use bare"));
        } else if image.property("cinder_encryption_key_id").is_some() {
            return Err(Fault::unsupported("encrypted images"));
        } else if image.property("img_signature").is_some()
            && !call.settings.peers.ignores_signatures()
        {
            return Err(Fault::unsupported(
                "checking an image's signature. With --ignore-image-signatures, its operator can \
                 have it take signed images unchecked",
            ));
        }
        let Some(format) = DiskFormat::parse(format) else {
            return refuse(format!("has the disk format {format}; use raw, iso or qcow2"));
        };
        Ok(Box::new(ImageSource {
            id: image.id.clone(),
            format,
            size_bytes,
            hash: image.hash(),
            version: image.version(),
            metadata: image.to_metadata(),
            token: self.token.clone(),
        }))
    }
}

pub(super) fn reimage(call: &Call, volume: Volume, arguments: Fields) -> Result<Reply> {
    call.since(68)?;
    arguments.allow_only(&["image_id", "reimage_reserved"])?;
    let image_id = arguments.required("image_id", Fields::uuid)?;
    if volume.attachments(call.tx)?.len() > 1 {
        return Err(Fault::conflict(
            "Cannot re-image a volume which is attached to more than one server.",
        ));
    }
    let takes_reserved = arguments.flag("reimage_reserved")?.unwrap_or(false);
    guards::status(
        &volume,
        if takes_reserved { &[Available, Error, Reserved] } else { &[Available, Error] },
    )?;
    check_not_connected(call, &volume)?;
    guards::not_being_copied(call, &volume)?;
    guards::not_frozen(&guards::pool(call, &volume)?)?;
    let image = find(call, &image_id)?.source_for(call, volume.size)?;
    begin(call, volume, Downloading, Task::ReimageVolume { image })
}

pub(super) fn upload(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    let (fields, format) = new_image_fields(call, &volume, arguments)?;
    // As in Cinder by default, `force` does not admit a volume that is in use.
    guards::status(&volume, &[Available])?;
    if volume.encryption_key_id.is_some() {
        return Err(Fault::unsupported("making an image of an encrypted volume"));
    }
    check_not_connected(call, &volume)?;
    guards::pool(call, &volume)?;
    let Some(Answer::NewImage { image, token, follow_up_id }) = call.answer.get() else {
        return Err(Question::NewImage(volume.into(), fields).into());
    };
    if call.tx.find::<FollowUp>(follow_up_id)?.is_none_or(|it| it.attempts > 0) {
        return Err(Fault::unavailable("Glance took too long to make the image; try again."));
    }
    call.tx.delete::<FollowUp>(follow_up_id)?;

    let volume_type: VolumeType = call.tx.get(&volume.type_id)?;
    let store = volume_type.extra_specs.get("image_service:store_id").cloned();
    let image_target = ImageTarget { id: image.id.clone(), format, store, token: token.clone() };
    volume.status = Uploading;
    let mut view = json!({
        "id": volume.id,
        "status": volume.status,
        "size": volume.size,
        "display_description": volume.description,
        "updated_at": volume.updated_at,
        "volume_type": {"id": volume_type.id, "name": volume_type.name},
        "image_id": image.id,
        "image_name": image.name,
        "container_format": image.container_format,
        "disk_format": image.disk_format,
    });
    if call.version >= 1 {
        view["visibility"] = json!(image.visibility);
        view["protected"] = image.protected.into();
    }
    begin(call, volume, Uploading, Task::UploadVolume { image: image_target })?;
    Ok(Reply::json(StatusCode::ACCEPTED, &json!({"os-volume_upload_image": view})))
}

/// Returns the body that asks Glance for the image
fn new_image_fields(
    call: &Call,
    volume: &Volume,
    arguments: Fields,
) -> Result<(Value, DiskFormat)> {
    let known =
        ["image_name", "force", "disk_format", "container_format", "visibility", "protected"];
    arguments.allow_only(if call.version >= 1 { &known } else { &known[..4] })?;
    arguments.flag("force")?;
    let format = match arguments.name("disk_format")?.as_deref() {
        None | Some("raw") => DiskFormat::Raw,
        Some("qcow2") => DiskFormat::Qcow2,
        Some(_) => return Err(invalid("disk_format", "raw or qcow2")),
    };
    let container = arguments.name("container_format")?.unwrap_or("bare".into());
    if matches!(&*container, "compressed" | "ova" | "docker") {
        return Err(invalid("container_format", "bare"));
    }
    let inherited = volume.image_metadata.iter().filter(|(key, _)| Image::inherits(key));
    let mut fields: Value = inherited.map(|(key, value)| (key.as_str(), value.as_str())).collect();
    fields["name"] = arguments.required("image_name", Fields::name)?.into();
    fields["disk_format"] = format.name().into();
    fields["container_format"] = container.into();
    if call.version >= 1 {
        let visibility = arguments.name("visibility")?.unwrap_or("private".into());
        match &*visibility {
            "public" => call.require(Role::Admin)?,
            "private" | "shared" | "community" => {}
            _ => return Err(invalid("visibility", "private, shared, community or public")),
        }
        fields["visibility"] = visibility.into();
        fields["protected"] = arguments.flag("protected")?.unwrap_or(false).into();
    }
    Ok((fields, format))
}

/// The status does not tell, after a reset or `os-initialize_connection`
fn check_not_connected(call: &Call, volume: &Volume) -> Result<()> {
    if !volume.connections(call.tx)?.is_empty() {
        return Err(invalid_volume(volume, "must have no connection"));
    }
    Ok(())
}

pub(super) fn show_metadata(_: &Call, volume: Volume, _: Fields) -> Result<Reply> {
    Ok(Reply::ok(json!({"metadata": volume.image_metadata})))
}

pub(super) fn set_metadata(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    volume.image_metadata.extend(arguments.required("metadata", Fields::pairs)?);
    check_pair_count(&volume.image_metadata)?;
    volume.save(call.tx)?;
    show_metadata(call, volume, arguments)
}

pub(super) fn unset_metadata(call: &Call, mut volume: Volume, arguments: Fields) -> Result<Reply> {
    let key = arguments.required("key", Fields::text)?;
    volume
        .image_metadata
        .remove(&key)
        .ok_or_else(|| Fault::not_found("Image metadata key", &key))?;
    volume.save(call.tx)?;
    Ok(Reply::empty(StatusCode::OK))
}
