//! Field tables, in RabbitMQ's dialect.
//!
//! A table stays in its wire form. It is checked once, when it is decoded, so reading it later
//! cannot fail, and passing it on keeps every type and the order of its keys.

use std::fmt;

use crate::DecodeError;
use crate::wire::{Reader, put_long, put_short};

/// How deep tables and arrays may be nested, counting the outermost
pub const TABLE_DEPTH_MAX: usize = 64;

/// One value in a [`Table`] or an [`Array`]
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the variants are named for their types")]
pub enum Value<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    /// `digits` divided by ten to the power of `scale`
    Decimal {
        scale: u8,
        digits: u32,
    },
    /// Usually text, but any bytes are legal
    String(&'a [u8]),
    Bytes(&'a [u8]),
    /// Seconds since 1970
    Timestamp(u64),
    Void,
    Array(Array<'a>),
    Table(Table<'a>),
}

impl<'a> Value<'a> {
    /// The value of an integer of any width
    pub fn as_integer(self) -> Option<i64> {
        match self {
            Self::I8(n) => Some(n.into()),
            Self::U8(n) => Some(n.into()),
            Self::I16(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::I32(n) => Some(n.into()),
            Self::U32(n) => Some(n.into()),
            Self::I64(n) => Some(n),
            _ => None,
        }
    }

    /// The text of a string that is UTF-8
    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Self::String(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// Decodes one level only: what a table or an array holds is left to [`Self::check`]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        const FIELD: &str = "a table's value";
        Ok(match reader.u8(FIELD)? {
            b't' => Self::Bool(reader.u8(FIELD)? != 0),
            b'b' => Self::I8(i8::from_be_bytes(reader.array(FIELD)?)),
            b'B' => Self::U8(reader.u8(FIELD)?),
            b's' => Self::I16(i16::from_be_bytes(reader.array(FIELD)?)),
            b'u' => Self::U16(reader.u16(FIELD)?),
            b'I' => Self::I32(i32::from_be_bytes(reader.array(FIELD)?)),
            b'i' => Self::U32(reader.u32(FIELD)?),
            // py-amqp writes the specification's letter.
            b'l' | b'L' => Self::I64(i64::from_be_bytes(reader.array(FIELD)?)),
            b'f' => Self::F32(f32::from_be_bytes(reader.array(FIELD)?)),
            b'd' => Self::F64(f64::from_be_bytes(reader.array(FIELD)?)),
            b'D' => Self::Decimal { scale: reader.u8(FIELD)?, digits: reader.u32(FIELD)? },
            b'S' => Self::String(reader.long(FIELD)?),
            b'x' => Self::Bytes(reader.long(FIELD)?),
            b'T' => Self::Timestamp(reader.u64(FIELD)?),
            b'V' => Self::Void,
            b'A' => Self::Array(Array(reader.long(FIELD)?)),
            b'F' => Self::Table(Table(reader.long(FIELD)?)),
            other => return Err(DecodeError::UnknownFieldType(other)),
        })
    }

    fn check(self, depth_left: usize) -> Result<(), DecodeError> {
        let (Self::Table(Table(bytes)) | Self::Array(Array(bytes))) = self else { return Ok(()) };
        let depth_left = depth_left.checked_sub(1).ok_or(DecodeError::TooDeep)?;
        let mut reader = Reader::new(bytes);
        while !reader.is_empty() {
            if matches!(self, Self::Table(_)) {
                reader.short("a table's key")?;
            }
            Self::decode(&mut reader)?.check(depth_left)?;
        }
        Ok(())
    }

    fn encode(self, out: &mut Vec<u8>) {
        fn fixed(out: &mut Vec<u8>, letter: u8, bytes: &[u8]) {
            out.push(letter);
            out.extend_from_slice(bytes);
        }
        fn sized(out: &mut Vec<u8>, letter: u8, bytes: &[u8]) {
            out.push(letter);
            put_long(out, bytes);
        }
        match self {
            Self::Bool(flag) => fixed(out, b't', &[flag.into()]),
            Self::I8(n) => fixed(out, b'b', &n.to_be_bytes()),
            Self::U8(n) => fixed(out, b'B', &[n]),
            Self::I16(n) => fixed(out, b's', &n.to_be_bytes()),
            Self::U16(n) => fixed(out, b'u', &n.to_be_bytes()),
            Self::I32(n) => fixed(out, b'I', &n.to_be_bytes()),
            Self::U32(n) => fixed(out, b'i', &n.to_be_bytes()),
            Self::I64(n) => fixed(out, b'l', &n.to_be_bytes()),
            Self::F32(n) => fixed(out, b'f', &n.to_be_bytes()),
            Self::F64(n) => fixed(out, b'd', &n.to_be_bytes()),
            Self::Decimal { scale, digits } => {
                fixed(out, b'D', &[scale]);
                out.extend_from_slice(&digits.to_be_bytes());
            }
            Self::String(bytes) => sized(out, b'S', bytes),
            Self::Bytes(bytes) => sized(out, b'x', bytes),
            Self::Timestamp(seconds) => fixed(out, b'T', &seconds.to_be_bytes()),
            Self::Void => out.push(b'V'),
            Self::Array(array) => sized(out, b'A', array.0),
            Self::Table(table) => sized(out, b'F', table.0),
        }
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::String(text.as_bytes())
    }
}

/// A borrowed, well-formed field table
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Table<'a>(&'a [u8]);

impl<'a> Table<'a> {
    /// Checks the entries of a table, which come without the length that precedes them on the wire
    pub fn decode(entries: &'a [u8]) -> Result<Self, DecodeError> {
        Value::Table(Self(entries)).check(TABLE_DEPTH_MAX).map(|()| Self(entries))
    }

    /// The entries in wire form, as [`Self::decode`] takes them
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Whether the table has no entry
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Keys and values in wire order; a key may repeat
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + Clone {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Some((reader.short("").ok()?, Value::decode(&mut reader).ok()?)))
    }

    /// The first value under `key`
    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.iter().find(|(name, _)| *name == key.as_ref()).map(|(_, value)| value)
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.iter().map(|(key, value)| (String::from_utf8_lossy(key), value));
        f.debug_map().entries(entries).finish()
    }
}

/// An owned [`Table`]
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableBuf(Vec<u8>);

impl TableBuf {
    /// Appends an entry
    ///
    /// # Panics
    /// If the key is longer than 255 bytes.
    pub fn push(&mut self, key: impl AsRef<[u8]>, value: Value<'_>) {
        put_short(&mut self.0, key.as_ref());
        value.encode(&mut self.0);
    }

    /// Borrows the table, to read it or to send it
    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for TableBuf {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for TableBuf {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = serde::Deserialize::deserialize(deserializer)?;
        Table::decode(bytes).map(Self::from).map_err(serde::de::Error::custom)
    }
}

impl From<Table<'_>> for TableBuf {
    fn from(table: Table<'_>) -> Self {
        Self(table.0.to_vec())
    }
}

impl<'a, K: AsRef<[u8]>> FromIterator<(K, Value<'a>)> for TableBuf {
    fn from_iter<I: IntoIterator<Item = (K, Value<'a>)>>(entries: I) -> Self {
        let mut table = Self::default();
        entries.into_iter().for_each(|(key, value)| table.push(key, value));
        table
    }
}

impl fmt::Debug for TableBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_table().fmt(f)
    }
}

/// A borrowed, well-formed list of values
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Array<'a>(&'a [u8]);

impl<'a> Array<'a> {
    /// Checks the values of an array, which come without the length that precedes them on the wire
    pub fn decode(values: &'a [u8]) -> Result<Self, DecodeError> {
        Value::Array(Self(values)).check(TABLE_DEPTH_MAX).map(|()| Self(values))
    }

    /// The values in wire form, as [`Self::decode`] takes them
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The values in order
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> + Clone {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Value::decode(&mut reader).ok())
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// An owned [`Array`]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ArrayBuf(Vec<u8>);

impl ArrayBuf {
    /// Appends a value
    pub fn push(&mut self, value: Value<'_>) {
        value.encode(&mut self.0);
    }

    /// Borrows the array, to read it or to put it in a table
    pub fn as_array(&self) -> Array<'_> {
        Array(&self.0)
    }
}

impl<'a> FromIterator<Value<'a>> for ArrayBuf {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut array = Self::default();
        values.into_iter().for_each(|value| array.push(value));
        array
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(depth: usize) -> TableBuf {
        (1..depth).fold(TableBuf::default(), |inner, _| {
            TableBuf::from_iter([("k", Value::Table(inner.as_table()))])
        })
    }

    #[test]
    fn nesting_is_limited() {
        assert!(Table::decode(nested(TABLE_DEPTH_MAX).as_table().as_bytes()).is_ok());
        let too_deep = nested(TABLE_DEPTH_MAX + 1);
        assert_eq!(Table::decode(too_deep.as_table().as_bytes()), Err(DecodeError::TooDeep));
    }

    #[test]
    fn a_fault_deep_inside_is_found_at_once() {
        let entries = b"\x01kA\x00\x00\x00\x02?\x00";
        assert_eq!(Table::decode(entries), Err(DecodeError::UnknownFieldType(b'?')));
    }

    #[test]
    fn both_letters_of_a_long_integer_are_read() {
        let table = Table::decode(b"\x01aL\0\0\0\x01\0\0\0\0\x01bl\0\0\0\x01\0\0\0\0").unwrap();
        assert_eq!([table.get("a"), table.get("b")], [Some(Value::I64(1 << 32)); 2]);
    }
}
