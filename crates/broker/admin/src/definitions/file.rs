//! A definitions file as it is written.

use std::collections::BTreeMap;

use arneb_core::{Binding, Destination};
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::forms::{
    Declaration, Limits, Name, PermissionForm, PolicyForm, TopicPermissionForm, UserForm, Valued,
    VhostForm,
};
use crate::table::Arguments;

/// The keys with which an export describes itself
const HEADING: [&str; 11] = [
    "product_name",
    "product_version",
    "rabbitmq_definition_format",
    "original_cluster_name",
    "original_vhost_name",
    "explanation",
    "name",
    "description",
    "metadata",
    "tags",
    "default_queue_type",
];

/// The major and the minor version
pub(super) type Release = (u32, u32);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct File {
    rabbit_version: Value,
    rabbitmq_version: Value,
    pub(super) users: Vec<Named<UserForm>>,
    pub(super) vhosts: Vec<Named<VhostForm>>,
    pub(super) permissions: Vec<Granted<PermissionForm>>,
    pub(super) topic_permissions: Vec<Granted<TopicPermissionForm>>,
    pub(super) global_parameters: Vec<Named<Valued>>,
    pub(super) parameters: Vec<Named<ParameterForm>>,
    pub(super) policies: Vec<Named<PolicyForm>>,
    pub(super) exchanges: Vec<Named<Declaration>>,
    pub(super) queues: Vec<Named<Declaration>>,
    pub(super) bindings: Vec<BindingForm>,
    /// In the export of one vhost
    pub(super) limits: Option<Limits>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

impl File {
    /// Its exports leave out internal exchanges and exclusive queues, but keep their bindings
    pub(super) fn is_from_rabbitmqctl(&self) -> bool {
        !self.rabbitmq_version.is_null() && !self.others.contains_key("product_name")
    }

    /// The release of RabbitMQ that wrote it, if it says
    pub(super) fn release(&self) -> Option<Release> {
        let version = self.rabbitmq_version.as_str().or(self.rabbit_version.as_str())?;
        let mut numbers = version.split('.').map(|number| number.parse().ok());
        Some((numbers.next()??, numbers.next()??))
    }

    pub(super) fn unknown_keys(&self) -> impl Iterator<Item = &str> {
        self.others.keys().map(String::as_str).filter(|key| !HEADING.contains(key))
    }
}

#[derive(Deserialize)]
pub(super) struct Named<T> {
    pub(super) name: Name,
    pub(super) vhost: Option<Name>,
    #[serde(flatten, deserialize_with = "naming_fields", bound = "T: Deserialize<'de>")]
    pub(super) form: T,
}

#[derive(Deserialize)]
pub(super) struct Granted<T> {
    pub(super) user: Name,
    pub(super) vhost: Name,
    #[serde(flatten, deserialize_with = "naming_fields", bound = "T: Deserialize<'de>")]
    pub(super) form: T,
}

/// An error's path would otherwise end at the object that a form is flattened into
fn naming_fields<'de, D: Deserializer<'de>, T: Deserialize<'de>>(form: D) -> Result<T, D::Error> {
    serde_path_to_error::deserialize(form).map_err(D::Error::custom)
}

#[derive(Deserialize)]
pub(super) struct ParameterForm {
    pub(super) component: String,
    pub(super) value: Value,
}

#[derive(Deserialize)]
pub(super) struct BindingForm {
    pub(super) vhost: Option<Name>,
    source: Name,
    destination: Name,
    destination_type: DestinationType,
    #[serde(default)]
    routing_key: Name,
    #[serde(default)]
    arguments: Arguments,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum DestinationType {
    Queue,
    Exchange,
}

impl BindingForm {
    pub(super) fn binding(self) -> Binding {
        Binding {
            source: self.source.0,
            destination: match self.destination_type {
                DestinationType::Queue => Destination::Queue(self.destination.0),
                DestinationType::Exchange => Destination::Exchange(self.destination.0),
            },
            routing_key: self.routing_key.0,
            arguments: self.arguments.0,
        }
    }
}
