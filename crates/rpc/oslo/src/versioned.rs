//! The wire form of oslo.versionedobjects.

use serde::de::{self, DeserializeOwned};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::error::excerpt;
use crate::{DecodeError, Version};

/// A struct that holds the fields of a class of oslo.versionedobjects; see [`Versioned`]
pub trait VersionedObject {
    /// The class's name
    const NAME: &'static str;
    /// The project's namespace, such as `cinder`
    const NAMESPACE: &'static str;
    /// The version that is written, and the highest that is read
    const VERSION: Version;
    /// What the keys start with; Nova's is `nova_object`
    const PREFIX: &'static str = "versioned_object";
}

/// A versioned object: its fields, wrapped with their class's name and version
///
/// Reading checks the name, the namespace and the version. Objects nest, and a list object is a
/// struct with the one field `objects: Vec<Versioned<T>>`.
///
/// ```
/// use arneb_oslo::{Field, FieldTimestamp, Version, Versioned, VersionedObject};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Volume {
///     size: u64,
///     #[serde(default, skip_serializing_if = "Field::is_unset")]
///     deleted_at: Field<Option<FieldTimestamp>>,
/// }
///
/// impl VersionedObject for Volume {
///     const NAME: &str = "Volume";
///     const NAMESPACE: &str = "cinder";
///     const VERSION: Version = Version::new(1, 9);
/// }
///
/// let wire = serde_json::json!(Versioned::new(Volume { size: 2, deleted_at: Field::Unset }));
/// assert_eq!(wire["versioned_object.version"], "1.9");
/// assert_eq!(wire["versioned_object.data"], serde_json::json!({"size": 2}));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versioned<T> {
    /// The object's fields
    pub data: T,
    /// The names of the fields that were changed and not yet saved
    pub changes: Vec<String>,
}

impl<T> Versioned<T> {
    /// Wraps an object that has no unsaved changes
    pub fn new(data: T) -> Self {
        Self { data, changes: Vec::new() }
    }
}

impl<T: VersionedObject + Serialize> Serialize for Versioned<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry(&key::<T>("name"), T::NAME)?;
        map.serialize_entry(&key::<T>("namespace"), T::NAMESPACE)?;
        map.serialize_entry(&key::<T>("version"), &T::VERSION)?;
        map.serialize_entry(&key::<T>("data"), &self.data)?;
        if !self.changes.is_empty() {
            map.serialize_entry(&key::<T>("changes"), &self.changes)?;
        }
        map.end()
    }
}

impl<'de, T: VersionedObject + DeserializeOwned> Deserialize<'de> for Versioned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::unwrap(Map::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl<T: VersionedObject + DeserializeOwned> Versioned<T> {
    fn unwrap(mut wire: Map<String, Value>) -> Result<Self, DecodeError> {
        let name: String = Self::take(&mut wire, "name")?;
        let namespace: String = Self::take(&mut wire, "namespace")?;
        let version: Version = Self::take(&mut wire, "version")?;
        if name != T::NAME || namespace != T::NAMESPACE || !T::VERSION.supports(version) {
            let came = excerpt(&format!("{namespace}.{name}"));
            let expected = format!("{}.{} up to {}", T::NAMESPACE, T::NAME, T::VERSION);
            let reason = format!("expected {expected}, not {came:?} {version}");
            return Err(DecodeError::invalid("object", reason));
        }
        wire.entry(key::<T>("changes")).or_insert(Value::Array(Vec::new()));
        Ok(Self {
            data: Self::take(&mut wire, "data")?,
            changes: Self::take(&mut wire, "changes")?,
        })
    }

    fn take<V: DeserializeOwned>(
        wire: &mut Map<String, Value>,
        part: &str,
    ) -> Result<V, DecodeError> {
        let key = key::<T>(part);
        let value = wire.remove(&key).ok_or_else(|| DecodeError::Missing(key.clone()))?;
        serde_json::from_value(value).map_err(|error| DecodeError::json(key, &error))
    }
}

fn key<T: VersionedObject>(part: &str) -> String {
    format!("{}.{part}", T::PREFIX)
}

/// A field of a [`Versioned`] object that may be unset, which differs from null
///
/// Give it `#[serde(default, skip_serializing_if = "Field::is_unset")]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, from = "T")]
pub enum Field<T> {
    /// The sender has not loaded the field
    #[default]
    #[serde(skip)]
    Unset,
    /// The field's value
    Set(T),
}

impl<T> Field<T> {
    /// Tells whether the field is left out
    pub fn is_unset(&self) -> bool {
        matches!(self, Self::Unset)
    }
}

impl<T> From<T> for Field<T> {
    fn from(value: T) -> Self {
        Self::Set(value)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, Serialize, Deserialize)]
    struct Port {
        #[serde(default, skip_serializing_if = "Field::is_unset")]
        address: Field<Option<String>>,
    }

    impl VersionedObject for Port {
        const NAME: &str = "Port";
        const NAMESPACE: &str = "nova";
        const VERSION: Version = Version::new(1, 2);
        const PREFIX: &str = "nova_object";
    }

    fn wire(name: &str, version: &str, data: Value) -> Value {
        json!({
            "nova_object.name": name, "nova_object.namespace": "nova",
            "nova_object.version": version, "nova_object.data": data,
        })
    }

    fn read(wire: Value) -> serde_json::Result<Versioned<Port>> {
        serde_json::from_value(wire)
    }

    #[test]
    fn unset_null_and_changes_each_come_back_as_they_were() {
        let mut changed = wire("Port", "1.2", json!({"address": "::1"}));
        changed["nova_object.changes"] = json!(["address"]);
        for sent in
            [wire("Port", "1.2", json!({})), wire("Port", "1.2", json!({"address": null})), changed]
        {
            assert_eq!(json!(read(sent.clone()).unwrap()), sent);
        }
    }

    #[test]
    fn an_older_minor_is_read_and_any_other_version_or_class_is_not() {
        assert!(read(wire("Port", "1.0", json!({"unknown": 1}))).unwrap().data.address.is_unset());
        let newer = read(wire("Port", "1.3", json!({}))).unwrap_err().to_string();
        assert_eq!(newer, r#"bad object: expected nova.Port up to 1.2, not "nova.Port" 1.3"#);
        assert!(read(wire("Port", "0.9", json!({}))).is_err());
        assert!(read(wire("Disk", "1.2", json!({}))).is_err());
    }
}
