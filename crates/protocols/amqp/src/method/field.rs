//! How each type of a method's field is written. Neighbouring flags share an octet.

use crate::wire::{Reader, put_long, put_short};
use crate::{DecodeError, Table};

pub(super) struct Decoder<'a> {
    pub(super) reader: Reader<'a>,
    /// The octet that the previous field came from, and that field's bit, if it was a flag
    flags: Option<(u8, u8)>,
}

impl<'a> Decoder<'a> {
    #[inline]
    pub(super) fn new(reader: Reader<'a>) -> Self {
        Self { reader, flags: None }
    }

    #[inline]
    fn whole_octets(&mut self) -> &mut Reader<'a> {
        self.flags = None;
        &mut self.reader
    }
}

pub(super) struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    /// The previous field's bit in the last octet, if it was a flag
    flag_bit: Option<u8>,
}

impl<'a> Encoder<'a> {
    #[inline]
    pub(super) fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, flag_bit: None }
    }

    #[inline]
    fn whole_octets(&mut self) -> &mut Vec<u8> {
        self.flag_bit = None;
        self.out
    }
}

/// A wire type, and the Rust type that stands for it
pub(super) trait Field<'a> {
    type Value: Default;
    fn decode(from: &mut Decoder<'a>, name: &'static str) -> Result<Self::Value, DecodeError>;
    fn encode(value: Self::Value, to: &mut Encoder<'_>);
}

macro_rules! field {
    ($wire:ident as $value:ty, |$reader:ident, $name:ident| $decode:expr, |$it:ident, $out:ident| $encode:expr) => {
        pub(super) struct $wire;

        impl<'a> Field<'a> for $wire {
            type Value = $value;

            #[inline]
            fn decode(from: &mut Decoder<'a>, $name: &'static str) -> Result<$value, DecodeError> {
                let $reader = from.whole_octets();
                $decode
            }

            #[inline]
            fn encode($it: $value, to: &mut Encoder<'_>) {
                let $out = to.whole_octets();
                $encode
            }
        }
    };
}

field!(U8 as u8, |reader, name| reader.u8(name), |n, out| out.push(n));
field!(U16 as u16, |reader, name| reader.u16(name), |n, out| out.extend(n.to_be_bytes()));
field!(U32 as u32, |reader, name| reader.u32(name), |n, out| out.extend(n.to_be_bytes()));
field!(U64 as u64, |reader, name| reader.u64(name), |n, out| out.extend(n.to_be_bytes()));
field!(Short as &'a [u8], |reader, name| reader.short(name), |bytes, out| put_short(out, bytes));
field!(Long as &'a [u8], |reader, name| reader.long(name), |bytes, out| put_long(out, bytes));
field!(
    Text as &'a str,
    |reader, name| str::from_utf8(reader.short(name)?).map_err(|_| DecodeError::NotUtf8(name)),
    |text, out| put_short(out, text.as_bytes())
);
field!(Fields as Table<'a>, |reader, name| Table::decode(reader.long(name)?), |table, out| {
    put_long(out, table.as_bytes())
});

/// No method has more than eight flags in a row
pub(super) struct Flag;

impl<'a> Field<'a> for Flag {
    type Value = bool;

    #[inline]
    fn decode(from: &mut Decoder<'a>, name: &'static str) -> Result<bool, DecodeError> {
        let (octet, bit) = match from.flags {
            Some((octet, bit)) => (octet, bit + 1),
            None => (from.reader.u8(name)?, 0),
        };
        from.flags = Some((octet, bit));
        Ok(octet >> bit & 1 == 1)
    }

    #[inline]
    fn encode(flag: bool, to: &mut Encoder<'_>) {
        let bit = to.flag_bit.map_or(0, |bit| bit + 1);
        to.flag_bit = Some(bit);
        match to.out.last_mut() {
            Some(octet) if bit > 0 => *octet |= u8::from(flag) << bit,
            _ => to.out.push(flag.into()),
        }
    }
}
