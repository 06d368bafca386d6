//! Reading a payload whose context lies among its other keys, in one pass.
//!
//! `#[serde(flatten)]` would do it too, but builds a tree of every value in the context first.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, Error, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::Context;
use crate::context::{ContextBuilder, PREFIX};

/// The deepest value that serde_json parses
const DEPTH_MAX: usize = 128;

/// A `T` from the keys without the context's prefix, and the context from the others
pub(crate) struct WithContext<T>(pub(crate) T, pub(crate) Context);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for WithContext<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(PayloadVisitor(PhantomData))
    }
}

struct PayloadVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for PayloadVisitor<T> {
    type Value = WithContext<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        let mut sieve = Sieve { map, context: ContextBuilder::new() };
        let rest = T::deserialize(MapAccessDeserializer::new(&mut sieve))?;
        Ok(WithContext(rest, sieve.context.finish()))
    }
}

/// A map that keeps the context's members back
struct Sieve<A> {
    map: A,
    context: ContextBuilder,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Sieve<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        while let Some(Key(key)) = self.map.next_key()? {
            if !key.starts_with(PREFIX) {
                return seed.deserialize(key.into_deserializer()).map(Some);
            }
            let json = self.map.next_value::<&RawValue>()?.get();
            if is_too_deep(json) {
                return Err(A::Error::custom("the context is nested too deeply"));
            }
            self.context.push(&key, json);
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}

fn is_too_deep(json: &str) -> bool {
    json.len() >= 2 * DEPTH_MAX
        && json.bytes().filter(|byte| matches!(byte, b'[' | b'{')).count() >= DEPTH_MAX
        && serde_json::from_str::<Value>(json).is_err()
}
