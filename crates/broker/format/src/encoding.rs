//! The two encodings, and what the stored types need of them.

use std::convert::Infallible;

use minicbor::encode::Write;
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use serde::Deserialize;
use smallvec::SmallVec;

/// Why stored bytes mean nothing to this release
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant names the part that has refused")]
pub enum FormatError {
    #[error(transparent)]
    Cbor(#[from] decode::Error),
    #[error(transparent)]
    Postcard(#[from] postcard::Error),
    #[error(transparent)]
    Table(#[from] arneb_amqp::DecodeError),
    #[error(transparent)]
    Pattern(#[from] arneb_core::PatternError),
    #[error("a message is cut short")]
    Message,
    #[error("the cluster's log is inside itself")]
    NestedLog,
}

pub(crate) fn write(value: &impl Encode<()>, out: &mut Vec<u8>) {
    let written: Result<(), encode::Error<Infallible>> = minicbor::encode(value, out);
    written.expect("a stored type is plain data");
}

/// Reads the value at the start of `bytes`, and returns it with what follows
///
/// In format 1 it must be an `Option` or an enum, whose first byte is then a small number. CBOR's
/// is that of an array.
pub(crate) fn read<'a, T: Decode<'a, ()> + Deserialize<'a>>(
    bytes: &'a [u8],
) -> Result<(T, &'a [u8]), FormatError> {
    if is_format_1(bytes) {
        return Ok(postcard::take_from_bytes(bytes)?);
    }
    let mut decoder = Decoder::new(bytes);
    Ok((decoder.decode()?, &bytes[decoder.position()..]))
}

pub(crate) fn is_format_1(bytes: &[u8]) -> bool {
    const CBOR_ARRAY: u8 = 0x80;
    bytes.first().is_none_or(|&byte| byte < CBOR_ARRAY)
}

/// Bytes that are stored as one string, and not as a list of numbers
#[derive(Clone, Copy, Encode, Decode, Deserialize)]
#[cbor(transparent)]
pub(crate) struct Blob<'a>(#[cbor(b(0), with = "minicbor::bytes")] pub(crate) &'a [u8]);

/// The same for a field of the type [`bytes::Bytes`]
pub(crate) mod shared_bytes {
    use bytes::Bytes;
    use minicbor::decode::Error as DecodeError;
    use minicbor::encode::{Error as EncodeError, Write};
    use minicbor::{Decoder, Encoder};

    pub(crate) fn encode<C, W: Write>(
        bytes: &Bytes,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), EncodeError<W::Error>> {
        encoder.bytes(bytes)?.ok()
    }

    pub(crate) fn decode<C>(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Bytes, DecodeError> {
        decoder.bytes().map(Bytes::copy_from_slice)
    }
}

/// A list that usually has one item, and then allocates nothing
#[derive(Deserialize)]
pub(crate) struct ShortList<T>(pub(crate) SmallVec<[T; 1]>);

impl<C, T: Encode<C>> Encode<C> for ShortList<T> {
    fn encode<W: Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        self.0[..].encode(encoder, context)
    }
}

impl<'b, C, T: Decode<'b, C>> Decode<'b, C> for ShortList<T> {
    fn decode(decoder: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        decoder.array_iter_with(context)?.collect::<Result<_, _>>().map(Self)
    }
}

/// Declares the stored twin of an enum without fields, with the conversions both ways
macro_rules! stored_enum {
    ($name:ident of $live:path { $($number:tt => $variant:ident),* $(,)? }) => {
        #[derive(Clone, Copy, minicbor::Encode, minicbor::Decode, serde::Deserialize)]
        #[cbor(index_only)]
        pub(crate) enum $name {
            $(#[n($number)] $variant),*
        }

        impl From<$live> for $name {
            fn from(live: $live) -> Self {
                match live {
                    $(<$live>::$variant => Self::$variant),*
                }
            }
        }

        impl From<$name> for $live {
            fn from(stored: $name) -> Self {
                match stored {
                    $($name::$variant => Self::$variant),*
                }
            }
        }
    };
}
pub(crate) use stored_enum;
