use std::io::Read;

use crate::DecodeError;
use crate::error::excerpt;

/// The most that a compressed body may inflate to: four times RabbitMQ's largest default message
pub const INFLATED_BYTES_MAX: usize = 64 << 20;

/// A value of oslo.messaging's `kombu_compression` option
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// A zlib stream, despite the name
    Gzip,
    /// A bzip2 stream
    Bzip2,
}

impl Compression {
    /// The AMQP header that names a body's compression
    pub const HEADER: &str = "compression";

    /// Reads the value of the [header](Self::HEADER)
    pub fn from_header(value: &str) -> Result<Self, DecodeError> {
        [Self::Gzip, Self::Bzip2]
            .into_iter()
            .find(|compression| compression.header() == value)
            .ok_or_else(|| DecodeError::Compression(excerpt(value)))
    }

    /// Returns the value of the [header](Self::HEADER)
    pub fn header(self) -> &'static str {
        match self {
            Self::Gzip => "application/x-gzip",
            Self::Bzip2 => "application/x-bz2",
        }
    }

    /// Compresses a body
    pub fn deflate(self, body: &[u8]) -> Vec<u8> {
        let mut deflated = Vec::new();
        match self {
            Self::Gzip => flate2::bufread::ZlibEncoder::new(body, flate2::Compression::default())
                .read_to_end(&mut deflated),
            Self::Bzip2 => bzip2::bufread::BzEncoder::new(body, bzip2::Compression::default())
                .read_to_end(&mut deflated),
        }
        .expect("reading from memory cannot fail");
        deflated
    }

    /// Restores a body, and stops as soon as it passes [`INFLATED_BYTES_MAX`]
    pub fn inflate(self, body: &[u8]) -> Result<Vec<u8>, DecodeError> {
        self.inflate_within(body, INFLATED_BYTES_MAX)
    }

    /// The same with a lower limit
    pub fn inflate_within(self, body: &[u8], bytes_max: usize) -> Result<Vec<u8>, DecodeError> {
        let decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::ZlibDecoder::new(body)),
            Self::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(body)),
        };
        let mut inflated = Vec::new();
        let mut limited = decoder.take(bytes_max as u64);
        let damaged = |error| DecodeError::invalid("compressed body", error);
        limited.read_to_end(&mut inflated).map_err(damaged)?;
        match limited.into_inner().read(&mut [0]).map_err(damaged)? {
            0 => Ok(inflated),
            _ => Err(DecodeError::TooLarge),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_come_back_and_damage_is_an_error() {
        for compression in [Compression::Gzip, Compression::Bzip2] {
            let deflated = compression.deflate(b"{}");
            let named = Compression::from_header(compression.header()).unwrap();
            assert_eq!(named.inflate(&deflated).unwrap(), b"{}");
            assert!(named.inflate(b"not compressed").is_err());
        }
        let unknown = Compression::from_header("application/zstd").unwrap_err();
        assert_eq!(unknown.to_string(), r#"unsupported compression "application/zstd""#);
    }

    #[test]
    fn a_body_that_inflates_past_the_cap_is_refused() {
        // A flushed block stands alone, so repeating it is much quicker than deflating it all.
        let mut encoder = flate2::Compress::new(flate2::Compression::fast(), false);
        let mut mebibyte = Vec::with_capacity(1 << 20);
        encoder
            .compress_vec(&vec![0; 1 << 20], &mut mebibyte, flate2::FlushCompress::Full)
            .unwrap();
        let bomb = [&[0x78, 0x01][..], &mebibyte.repeat((INFLATED_BYTES_MAX >> 20) + 1)].concat();
        assert_eq!(Compression::Gzip.inflate(&bomb).err(), Some(DecodeError::TooLarge));
    }
}
