//! QoS specs, which Nova's hypervisors enforce.

use arneb_rpc::Timestamp;
use serde_json::{Value, json};

use super::types;
use crate::api::auth::Role;
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, check_pair_count, invalid};
use crate::api::listing::Listing;
use crate::db::Selection;
use crate::model::{Consumer, Metadata, QosSpecs, VolumeType, new_id};

const LISTING: Listing<QosSpecs> = Listing {
    collection: "qos_specs",
    sort_keys: &[("name", "name"), ("consumer", "consumer")],
    text_filters: &[("id", "id"), ("name", "name"), ("consumer", "consumer")],
    filter: |_, _, _, _| Ok(false),
};

pub(in crate::api) fn routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    call.require(Role::Admin)?;
    let [id, rest @ ..] = rest else {
        return match method {
            "POST" => create(call),
            "GET" => LISTING.page(call, Selection::all())?.reply(|qos| Ok(view(qos))),
            _ => Err(Fault::no_route()),
        };
    };
    let qos: QosSpecs = call.tx.find(id)?.ok_or_else(|| Fault::not_found("QoS spec", id))?;
    match (method, rest) {
        ("GET", []) => Ok(show(call, &qos)),
        ("PUT", []) => update(call, qos),
        ("DELETE", []) => delete(call, &qos),
        ("PUT", ["delete_keys"]) => delete_keys(call, qos),
        ("GET", ["associations"]) => list_associations(call, &qos),
        ("GET", ["associate"]) => associate(call, &qos),
        ("GET", ["disassociate"]) => disassociate(call, &qos, Some(&named_type(call)?.id)),
        ("GET", ["disassociate_all"]) => disassociate(call, &qos, None),
        _ => Err(Fault::no_route()),
    }
}

/// Whether a `GET` of this path changes something, as three of Cinder's do
pub(in crate::api) fn is_write(segments: &[String]) -> bool {
    matches!(segments, [.., collection, _, verb] if collection == "qos-specs" && verb.contains("associate"))
}

fn create(call: &Call) -> Result<Reply> {
    let fields = call.fields("qos_specs")?;
    let (name, mut specs) = (fields.required("name", Fields::name)?, read_specs(call)?);
    if call.tx.exists::<QosSpecs>("WHERE name = ?1", &[&name])? {
        return Err(Fault::conflict(format!("QoS Specs {name} already exists.")));
    }
    specs.remove("name");
    let mut qos = QosSpecs {
        id: new_id(),
        name,
        consumer: Consumer::BackEnd,
        specs: Metadata::new(),
        created_at: Timestamp::now(),
    };
    merge(&mut qos, specs)?;
    call.tx.insert(&qos)?;
    Ok(show(call, &qos))
}

fn update(call: &Call, mut qos: QosSpecs) -> Result<Reply> {
    let specs = read_specs(call)?;
    merge(&mut qos, specs.clone())?;
    if !associated(call, &qos)?.is_empty() {
        check_enforced(&qos)?;
    }
    call.tx.update(&qos)?;
    Ok(Reply::ok(json!({"qos_specs": specs})))
}

/// Clients send a limit as a number or as text
fn read_specs(call: &Call) -> Result<Metadata> {
    let fields = call.fields("qos_specs")?;
    let as_text = |it: &Value| if it.is_number() { it.to_string().into() } else { it.clone() };
    let texts: Value =
        fields.keys().filter_map(|key| Some((key, as_text(fields.get(key)?)))).collect();
    Fields::lenient(&texts).into_pairs()
}

fn merge(qos: &mut QosSpecs, mut specs: Metadata) -> Result<()> {
    if let Some(name) = specs.remove("consumer") {
        qos.consumer = Consumer::parse(&name)
            .ok_or_else(|| invalid("consumer", "front-end, back-end or both"))?;
    }
    // Otherwise every attach of the type's volumes would fail, in Nova.
    let is_wrong = |(key, value): &(&String, &String)| {
        QosSpecs::is_numeric(key) && !value.trim().parse::<i64>().is_ok_and(|it| it >= 0)
    };
    if let Some((key, _)) = specs.iter().find(is_wrong) {
        return Err(invalid(key, "an integer that is not negative"));
    }
    qos.specs.extend(specs);
    check_pair_count(&qos.specs)
}

fn delete(call: &Call, qos: &QosSpecs) -> Result<Reply> {
    if !call.flag("force")? && !associated(call, qos)?.is_empty() {
        return Err(Fault::bad_request("Qos specs still in use."));
    }
    disassociate(call, qos, None)?;
    call.tx.delete::<QosSpecs>(&qos.id)?;
    Ok(Reply::accepted())
}

fn delete_keys(call: &Call, mut qos: QosSpecs) -> Result<Reply> {
    for key in Fields::of("body", &call.body)?.list("keys")? {
        let missing =
            || Fault::bad_request(format!("QoS spec {} has no spec with key {key}.", qos.id));
        qos.specs.remove(&key).ok_or_else(missing)?;
    }
    call.tx.update(&qos)?;
    Ok(Reply::accepted())
}

fn associated(call: &Call, qos: &QosSpecs) -> Result<Vec<VolumeType>> {
    Ok(call.tx.select("WHERE qos_specs_id = ?1 ORDER BY name", &[&qos.id])?)
}

fn list_associations(call: &Call, qos: &QosSpecs) -> Result<Reply> {
    let view =
        |it: VolumeType| json!({"association_type": "volume_type", "id": it.id, "name": it.name});
    Ok(Reply::ok(
        json!({"qos_associations": associated(call, qos)?.into_iter().map(view).collect::<Value>()}),
    ))
}

fn associate(call: &Call, qos: &QosSpecs) -> Result<Reply> {
    let volume_type = named_type(call)?;
    if let Some(other) = volume_type.qos_specs_id.as_ref().filter(|it| **it != qos.id) {
        return Err(Fault::bad_request(format!(
            "Type {} is already associated with another qos specs: {other}",
            volume_type.id
        )));
    }
    check_enforced(qos)?;
    call.tx.update(&VolumeType { qos_specs_id: Some(qos.id.clone()), ..volume_type })?;
    Ok(Reply::accepted())
}

fn disassociate(call: &Call, qos: &QosSpecs, only_type_id: Option<&String>) -> Result<Reply> {
    for volume_type in associated(call, qos)? {
        if only_type_id.is_none_or(|id| *id == volume_type.id) {
            call.tx.update(&VolumeType { qos_specs_id: None, ..volume_type })?;
        }
    }
    Ok(Reply::accepted())
}

fn check_enforced(qos: &QosSpecs) -> Result<()> {
    match qos.consumer {
        Consumer::BackEnd => {
            Err(Fault::unsupported("QoS in the storage. Give the specs the consumer front-end"))
        }
        Consumer::FrontEnd | Consumer::Both => Ok(()),
    }
}

fn named_type(call: &Call) -> Result<VolumeType> {
    types::find(
        call,
        call.parameter("vol_type_id")
            .ok_or_else(|| Fault::bad_request("Volume Type id must not be None."))?,
    )
}

fn show(call: &Call, qos: &QosSpecs) -> Reply {
    Reply::ok(json!({"qos_specs": view(qos), "links": call.links("qos-specs", &qos.id)}))
}

fn view(qos: &QosSpecs) -> Value {
    json!({"id": qos.id, "name": qos.name, "consumer": qos.consumer, "specs": qos.specs})
}
