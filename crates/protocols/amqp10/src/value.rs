//! Reads the type system.

use arneb_amqp::Reader;

use crate::{Error, descriptor};

/// How deep values may be nested, counting the outermost
pub const DEPTH_MAX: usize = 32;
/// An array's elements may take no bytes at all, so a few bytes could stand for billions
const BYTELESS_COUNT_MAX: usize = 64;
const FIELD: &str = "a value";

/// One value. What a compound one holds is decoded when it is asked for
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "the variants are named for their types")]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    Ubyte(u8),
    Ushort(u16),
    Uint(u32),
    Ulong(u64),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// Of 4, 8 or 16 bytes
    Decimal(&'a [u8]),
    Char(u32),
    /// Milliseconds since 1970
    Timestamp(i64),
    Uuid(&'a [u8; 16]),
    Binary(&'a [u8]),
    /// It should be UTF-8, which [`Self::as_str`] checks
    String(&'a [u8]),
    Symbol(&'a [u8]),
    List(Items<'a>),
    /// Keys and values in turn
    Map(Items<'a>),
    Array(Items<'a>),
    /// With the value in its wire form
    Described(Descriptor<'a>, &'a [u8]),
}

/// What a described value is. A symbol that the specification has a code for comes as that code
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants are named for their types")]
pub enum Descriptor<'a> {
    Code(u64),
    Symbol(&'a [u8]),
}

/// The values in a list, a map or an array
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Items<'a> {
    pub(crate) count: u32,
    /// An array's begin with the one constructor of all
    pub(crate) bytes: &'a [u8],
    is_array: bool,
}

impl<'a> Value<'a> {
    /// Reads one value, and of a compound one only its size
    #[inline]
    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        match reader.u8(FIELD)? {
            0 => Self::decode_described(reader),
            code => Self::decode_as(code, reader),
        }
    }

    fn decode_described(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let (descriptor, start) = (Descriptor::decode(reader)?, reader.rest());
        Self::decode_as(read_constructor(reader)?, reader)?;
        Ok(Self::Described(descriptor, &start[..start.len() - reader.rest().len()]))
    }

    #[inline(always)]
    fn decode_as(code: u8, reader: &mut Reader<'a>) -> Result<Self, Error> {
        Ok(match code {
            0x40 => Self::Null,
            0x41 | 0x42 => Self::Bool(code == 0x41),
            0x43 => Self::Uint(0),
            0x44 => Self::Ulong(0),
            0x45 => Self::List(Items::default()),
            0x50 => Self::Ubyte(reader.u8(FIELD)?),
            0x51 => Self::Byte(reader.u8(FIELD)?.cast_signed()),
            0x52 => Self::Uint(reader.u8(FIELD)?.into()),
            0x53 => Self::Ulong(reader.u8(FIELD)?.into()),
            0x54 => Self::Int(reader.u8(FIELD)?.cast_signed().into()),
            0x55 => Self::Long(reader.u8(FIELD)?.cast_signed().into()),
            0x56 => Self::Bool(reader.u8(FIELD)? != 0),
            0x60 => Self::Ushort(reader.u16(FIELD)?),
            0x61 => Self::Short(reader.u16(FIELD)?.cast_signed()),
            0x70 => Self::Uint(reader.u32(FIELD)?),
            0x71 => Self::Int(reader.u32(FIELD)?.cast_signed()),
            0x72 => Self::Float(f32::from_bits(reader.u32(FIELD)?)),
            0x73 => Self::Char(reader.u32(FIELD)?),
            0x80 => Self::Ulong(reader.u64(FIELD)?),
            0x81 => Self::Long(reader.u64(FIELD)?.cast_signed()),
            0x82 => Self::Double(f64::from_bits(reader.u64(FIELD)?)),
            0x83 => Self::Timestamp(reader.u64(FIELD)?.cast_signed()),
            0x74 | 0x84 | 0x94 => Self::Decimal(reader.take(4 << ((code - 0x74) >> 4), FIELD)?),
            0x98 => Self::Uuid(reader.take(16, FIELD)?.try_into().expect("it has that length")),
            0xa0 => Self::Binary(reader.short(FIELD)?),
            0xa1 => Self::String(reader.short(FIELD)?),
            0xa3 => Self::Symbol(reader.short(FIELD)?),
            0xb0 => Self::Binary(reader.long(FIELD)?),
            0xb1 => Self::String(reader.long(FIELD)?),
            0xb3 => Self::Symbol(reader.long(FIELD)?),
            0xc0 | 0xd0 => Self::List(Items::decode(reader, code == 0xd0, false)?),
            0xc1 | 0xd1 => Self::Map(Items::decode(reader, code == 0xd1, false)?),
            0xe0 | 0xf0 => Self::Array(Items::decode(reader, code == 0xf0, true)?),
            _ => return Err(Error::UnknownType(code)),
        })
    }

    /// Checks all that it holds, so that reading that later cannot end early or recurse too far
    pub fn check(self) -> Result<(), Error> {
        self.check_within(DEPTH_MAX)
    }

    fn check_within(self, depth_left: usize) -> Result<(), Error> {
        let deeper = || depth_left.checked_sub(1).ok_or(Error::TooDeep);
        match self {
            Self::Map(items) if items.count % 2 == 1 => Err(Error::BadCount),
            Self::List(items) | Self::Map(items) | Self::Array(items) => {
                let (depth_left, mut values) = (deeper()?, items.values()?);
                values.try_for_each(|value| value?.check_within(depth_left))?;
                if values.reader.is_empty() { Ok(()) } else { Err(Error::BadCount) }
            }
            Self::Described(_, bytes) => {
                Self::decode(&mut Reader::new(bytes))?.check_within(deeper()?)
            }
            _ => Ok(()),
        }
    }

    /// The code and the value of a described one
    #[inline]
    pub fn as_described(self) -> Option<(u64, Self)> {
        let Self::Described(Descriptor::Code(code), _) = self else { return None };
        Some((code, self.undescribed()))
    }

    /// The same without its descriptor, if it has one
    #[inline]
    pub fn undescribed(self) -> Self {
        let Self::Described(_, bytes) = self else { return self };
        Self::decode(&mut Reader::new(bytes)).unwrap_or_default()
    }

    /// What a list, a map or an array holds, and nothing for any other type
    #[inline]
    pub fn items(self) -> Items<'a> {
        if let Self::List(items) | Self::Map(items) | Self::Array(items) = self {
            items
        } else {
            Items::default()
        }
    }

    /// The value of an integer of any width
    #[inline]
    pub fn as_integer(self) -> Option<i128> {
        Some(match self {
            Self::Ubyte(n) => n.into(),
            Self::Ushort(n) => n.into(),
            Self::Uint(n) => n.into(),
            Self::Ulong(n) => n.into(),
            Self::Byte(n) => n.into(),
            Self::Short(n) => n.into(),
            Self::Int(n) => n.into(),
            Self::Long(n) => n.into(),
            _ => return None,
        })
    }

    /// The same for one that fits a `uint`
    #[inline]
    pub fn as_u32(self) -> Option<u32> {
        self.as_integer()?.try_into().ok()
    }

    /// Whether it is the boolean `true`
    #[inline]
    pub fn is_true(self) -> bool {
        matches!(self, Self::Bool(true))
    }

    /// The bytes of a string, a symbol or a binary
    #[inline]
    pub fn as_bytes(self) -> Option<&'a [u8]> {
        if let Self::String(bytes) | Self::Symbol(bytes) | Self::Binary(bytes) = self {
            Some(bytes)
        } else {
            None
        }
    }

    /// The same, if they are UTF-8
    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// Makes a symbol
    pub fn symbol(text: &'a str) -> Self {
        Self::Symbol(text.as_bytes())
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::String(text.as_bytes())
    }
}

impl<'a> Descriptor<'a> {
    /// Reads what follows the zero that begins a described value
    #[inline]
    pub(crate) fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let symbol = match reader.u8(FIELD)? {
            0x53 => return Ok(Self::Code(reader.u8(FIELD)?.into())),
            0x80 => return Ok(Self::Code(reader.u64(FIELD)?)),
            0x44 => return Ok(Self::Code(0)),
            0xa3 | 0xa1 => reader.short(FIELD)?,
            0xb3 | 0xb1 => reader.long(FIELD)?,
            _ => return Err(Error::Malformed("a descriptor is neither a symbol nor a ulong")),
        };
        Ok(descriptor::code_of(symbol).map_or(Self::Symbol(symbol), Self::Code))
    }
}

/// Passes over any descriptors, and returns the type's code
fn read_constructor(reader: &mut Reader<'_>) -> Result<u8, Error> {
    for _ in 0..DEPTH_MAX {
        match reader.u8(FIELD)? {
            0 => _ = Descriptor::decode(reader)?,
            code => return Ok(code),
        }
    }
    Err(Error::TooDeep)
}

/// Decodes the values of some [`Items`]
struct Values<'a> {
    reader: Reader<'a>,
    left_count: u32,
    /// That of all, in an array. Their descriptor is left out
    code: Option<u8>,
}

impl<'a> Iterator for Values<'a> {
    type Item = Result<Value<'a>, Error>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left_count = self.left_count.checked_sub(1)?;
        Some(match self.code {
            None => Value::decode(&mut self.reader),
            Some(code) => decode_element(code, &mut self.reader),
        })
    }
}

#[inline(never)]
fn decode_element<'a>(code: u8, reader: &mut Reader<'a>) -> Result<Value<'a>, Error> {
    Value::decode_as(code, reader)
}

impl<'a> Items<'a> {
    #[inline]
    fn decode(reader: &mut Reader<'a>, is_wide: bool, is_array: bool) -> Result<Self, Error> {
        let mut reader =
            Reader::new(if is_wide { reader.long(FIELD)? } else { reader.short(FIELD)? });
        let count = if is_wide { reader.u32(FIELD)? } else { reader.u8(FIELD)?.into() };
        let bytes = reader.rest();
        let count_max = bytes.len() + if is_array { BYTELESS_COUNT_MAX } else { 0 };
        (count as usize <= count_max)
            .then_some(Self { count, bytes, is_array })
            .ok_or(Error::BadCount)
    }

    #[inline]
    fn values(self) -> Result<Values<'a>, Error> {
        let mut reader = Reader::new(self.bytes);
        let has_constructor = self.is_array && (self.count > 0 || !self.bytes.is_empty());
        let code = if has_constructor { Some(read_constructor(&mut reader)?) } else { None };
        Ok(Values { reader, left_count: self.count, code })
    }

    /// Whether there is no value
    #[inline]
    pub fn is_empty(self) -> bool {
        self.count == 0
    }

    /// The values in order, up to any that is malformed
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        let values =
            self.values().unwrap_or(Values { reader: Reader::new(&[]), left_count: 0, code: None });
        values.map_while(Result::ok)
    }

    /// The first values of a list, with `Null` for those that it leaves out
    #[inline]
    pub fn fields<const N: usize>(self) -> Result<[Value<'a>; N], Error> {
        let mut fields = [Value::Null; N];
        for (field, value) in fields.iter_mut().zip(self.values()?) {
            *field = value?;
        }
        Ok(fields)
    }

    /// A map's keys and values
    #[inline]
    pub fn pairs(self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> {
        let mut values = self.iter();
        std::iter::from_fn(move || Some((values.next()?, values.next()?)))
    }

    /// The value under a key that is a string or a symbol, or `Null`
    pub fn get(self, key: impl AsRef<[u8]>) -> Value<'a> {
        self.pairs()
            .find(|(name, _)| name.as_bytes() == Some(key.as_ref()))
            .map_or(Value::Null, |it| it.1)
    }
}
