//! The primitive types, from which frames, methods and tables are built.

use crate::DecodeError;

/// The longest name, routing key or other short string
pub const SHORT_STRING_BYTES_MAX: usize = u8::MAX as usize;

/// Does all the slicing of input, so that nothing else can go out of bounds
///
/// Numbers are big-endian, as in all of the broker's protocols. `field` names what is read, for the error.
#[derive(Clone, Debug)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Starts at the first of `bytes`
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Whether all has been read
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What has not been read
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// Fails unless all has been read
    #[inline]
    pub fn finish(self) -> Result<(), DecodeError> {
        match self.0.len() {
            0 => Ok(()),
            left => Err(DecodeError::TrailingBytes(left)),
        }
    }

    /// So many bytes
    #[inline]
    pub fn take(&mut self, len: usize, field: &'static str) -> Result<&'a [u8], DecodeError> {
        self.0.split_off(..len).ok_or(DecodeError::Truncated(field))
    }

    /// A fixed number of bytes
    #[inline]
    pub fn array<const N: usize>(&mut self, field: &'static str) -> Result<[u8; N], DecodeError> {
        let (array, rest) = self.0.split_first_chunk().ok_or(DecodeError::Truncated(field))?;
        self.0 = rest;
        Ok(*array)
    }

    /// One byte
    #[inline]
    pub fn u8(&mut self, field: &'static str) -> Result<u8, DecodeError> {
        self.array(field).map(u8::from_be_bytes)
    }

    /// Two bytes as a number
    #[inline]
    pub fn u16(&mut self, field: &'static str) -> Result<u16, DecodeError> {
        self.array(field).map(u16::from_be_bytes)
    }

    /// Four bytes as a number
    #[inline]
    pub fn u32(&mut self, field: &'static str) -> Result<u32, DecodeError> {
        self.array(field).map(u32::from_be_bytes)
    }

    /// Eight bytes as a number
    #[inline]
    pub fn u64(&mut self, field: &'static str) -> Result<u64, DecodeError> {
        self.array(field).map(u64::from_be_bytes)
    }

    /// Bytes that follow their length in one byte
    #[inline]
    pub fn short(&mut self, field: &'static str) -> Result<&'a [u8], DecodeError> {
        let len = self.u8(field)?;
        self.take(len.into(), field)
    }

    /// Bytes that follow their length in two bytes
    #[inline]
    pub fn medium(&mut self, field: &'static str) -> Result<&'a [u8], DecodeError> {
        let len = self.u16(field)?;
        self.take(len.into(), field)
    }

    /// Bytes that follow their length in four bytes
    #[inline]
    pub fn long(&mut self, field: &'static str) -> Result<&'a [u8], DecodeError> {
        let len = self.u32(field)?;
        self.take(len as usize, field)
    }
}

/// Panics past [`SHORT_STRING_BYTES_MAX`]: cutting a name short would address something else
#[inline]
pub(crate) fn put_short(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(u8::try_from(bytes.len()).expect("a short string holds at most 255 bytes"));
    out.extend_from_slice(bytes);
}

#[inline]
pub(crate) fn put_long(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&long_len(bytes.len()));
    out.extend_from_slice(bytes);
}

#[inline]
pub(crate) fn long_len(len: usize) -> [u8; 4] {
    u32::try_from(len).expect("a long field holds less than 4 GiB").to_be_bytes()
}
