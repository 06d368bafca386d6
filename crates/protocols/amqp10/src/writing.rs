//! Writes the type system.

use crate::{Descriptor, Items, Value};

fn len32(len: usize) -> [u8; 4] {
    u32::try_from(len).expect("a value holds less than 4 GiB").to_be_bytes()
}

#[inline]
fn put_fixed<const N: usize>(out: &mut Vec<u8>, code: u8, bytes: [u8; N]) {
    out.push(code);
    out.extend_from_slice(&bytes);
}

/// Begins a binary, a string or a symbol. `code` is that of its short form
#[inline]
pub(crate) fn put_len(out: &mut Vec<u8>, code: u8, len: usize) {
    match u8::try_from(len) {
        Ok(len) => out.extend_from_slice(&[code, len]),
        Err(_) => put_fixed(out, code + 0x10, len32(len)),
    }
}

fn put_items(out: &mut Vec<u8>, code: u8, Items { count, bytes, .. }: Items<'_>) {
    put_fixed(out, code, len32(4 + bytes.len()));
    out.extend_from_slice(&count.to_be_bytes());
    out.extend_from_slice(bytes);
}

impl Descriptor<'_> {
    /// Begins a described value
    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Code(code @ ..=0xff) => return out.extend_from_slice(&[0, 0x53, code as u8]),
            _ => out.push(0),
        }
        match self {
            Self::Code(code) => Value::Ulong(code).encode(out),
            Self::Symbol(symbol) => Value::Symbol(symbol).encode(out),
        }
    }
}

impl Value<'_> {
    /// Appends its wire form
    #[inline(always)]
    pub fn encode(self, out: &mut Vec<u8>) {
        let mut sized = |code, bytes: &[u8]| {
            put_len(out, code, bytes.len());
            out.extend_from_slice(bytes);
        };
        match self {
            Self::Binary(bytes) => sized(0xa0, bytes),
            Self::String(bytes) => sized(0xa1, bytes),
            Self::Symbol(bytes) => sized(0xa3, bytes),
            Self::Null => out.push(0x40),
            Self::Bool(flag) => out.push(if flag { 0x41 } else { 0x42 }),
            Self::Uint(0) => out.push(0x43),
            Self::Uint(n) => put_fixed(out, 0x70, n.to_be_bytes()),
            other => other.encode_rare(out),
        }
    }

    fn encode_rare(self, out: &mut Vec<u8>) {
        match self {
            Self::Ubyte(n) => put_fixed(out, 0x50, [n]),
            Self::Ushort(n) => put_fixed(out, 0x60, n.to_be_bytes()),
            Self::Ulong(n) => put_fixed(out, 0x80, n.to_be_bytes()),
            Self::Byte(n) => put_fixed(out, 0x51, n.to_be_bytes()),
            Self::Short(n) => put_fixed(out, 0x61, n.to_be_bytes()),
            Self::Int(n) => put_fixed(out, 0x71, n.to_be_bytes()),
            Self::Long(n) => put_fixed(out, 0x81, n.to_be_bytes()),
            Self::Float(n) => put_fixed(out, 0x72, n.to_be_bytes()),
            Self::Double(n) => put_fixed(out, 0x82, n.to_be_bytes()),
            Self::Char(n) => put_fixed(out, 0x73, n.to_be_bytes()),
            Self::Timestamp(ms) => put_fixed(out, 0x83, ms.to_be_bytes()),
            Self::Uuid(bytes) => put_fixed(out, 0x98, *bytes),
            Self::Decimal(bytes) => {
                out.push(0x74 + 0x10 * (bytes.len() / 8) as u8);
                out.extend_from_slice(bytes);
            }
            Self::List(items) => put_items(out, 0xd0, items),
            Self::Map(items) => put_items(out, 0xd1, items),
            Self::Array(items) => put_items(out, 0xf0, items),
            Self::Described(descriptor, bytes) => {
                descriptor.encode(out);
                out.extend_from_slice(bytes);
            }
            Self::Binary(_)
            | Self::String(_)
            | Self::Symbol(_)
            | Self::Null
            | Self::Bool(_)
            | Self::Uint(_) => self.encode(out),
        }
    }
}

/// Writes a list, a map or an array. Its size and its count are filled in when this is dropped
pub struct Fields<'a> {
    out: &'a mut Vec<u8>,
    /// Where its size goes
    start: usize,
    count: u32,
}

impl<'a> Fields<'a> {
    #[inline]
    fn begin(out: &'a mut Vec<u8>, code: u8) -> Self {
        put_fixed(out, code, [0; 8]);
        Self { start: out.len() - 8, out, count: 0 }
    }

    /// Begins a list
    #[inline]
    pub fn list(out: &'a mut Vec<u8>) -> Self {
        Self::begin(out, 0xd0)
    }

    /// Begins a map
    #[inline]
    pub fn map(out: &'a mut Vec<u8>) -> Self {
        Self::begin(out, 0xd1)
    }

    /// Begins a described list, such as a performative
    #[inline]
    pub fn described(out: &'a mut Vec<u8>, code: u64) -> Self {
        Descriptor::Code(code).encode(out);
        Self::list(out)
    }

    /// Begins an array. Give each element to [`Self::nested`] without its `code`
    pub fn array(out: &'a mut Vec<u8>, code: u8) -> Self {
        let array = Self::begin(out, 0xf0);
        array.out.push(code);
        array
    }

    /// Writes a whole array of strings or, if `are_symbols`, of symbols
    pub fn texts<T: AsRef<[u8]>>(
        out: &mut Vec<u8>,
        are_symbols: bool,
        texts: impl IntoIterator<Item = T>,
    ) {
        let mut array = Fields::array(out, if are_symbols { 0xb3 } else { 0xb1 });
        for text in texts {
            array.nested().extend(len32(text.as_ref().len()).iter().chain(text.as_ref()));
        }
    }

    /// Adds a value
    #[inline(always)]
    pub fn push(&mut self, value: Value<'_>) -> &mut Self {
        value.encode(self.nested());
        self
    }

    /// Adds several
    #[inline(always)]
    pub fn all<const N: usize>(&mut self, values: [Value<'_>; N]) -> &mut Self {
        for value in values {
            self.push(value);
        }
        self
    }

    /// Counts a value, which the caller then appends to what this returns
    #[inline(always)]
    pub fn nested(&mut self) -> &mut Vec<u8> {
        self.count += 1;
        self.out
    }
}

impl Drop for Fields<'_> {
    #[inline]
    fn drop(&mut self) {
        let size = len32(self.out.len() - self.start - 4);
        self.out[self.start..][..4].copy_from_slice(&size);
        self.out[self.start + 4..][..4].copy_from_slice(&self.count.to_be_bytes());
    }
}
