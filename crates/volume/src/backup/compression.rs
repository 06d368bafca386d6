use std::io::{self, Read, Write};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The largest window that zstd's own levels use, up to 19. A larger one would only take memory.
const ZSTD_WINDOW_LOG_MAX: u32 = 23;

/// How a chunk is compressed
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Compression {
    /// Not at all
    None,
    /// Deflate
    Zlib,
    /// bzip2
    Bz2,
    /// Zstandard, which is by far the quickest
    #[default]
    Zstd,
}

impl FromStr for Compression {
    type Err = &'static str;

    /// Takes each of Cinder's spellings
    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_lowercase().as_str() {
            "none" | "off" | "no" => Ok(Self::None),
            "zlib" | "gzip" => Ok(Self::Zlib),
            "bz2" | "bzip2" => Ok(Self::Bz2),
            "zstd" => Ok(Self::Zstd),
            _ => Err("expected zstd, zlib, bz2 or none"),
        }
    }
}

impl TryFrom<String> for Compression {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}

impl Compression {
    /// Returns `None` if the bytes would not shrink
    pub(super) fn shrink(self, plain: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let packed = match self {
            Self::None => return Ok(None),
            Self::Zlib => {
                let level = flate2::Compression::fast();
                let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), level);
                encoder.write_all(plain)?;
                encoder.finish()?
            }
            Self::Bz2 => {
                let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(plain)?;
                encoder.finish()?
            }
            // This call writes the plain length into the frame, which Cinder's decoder needs.
            Self::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL)?,
        };
        Ok((packed.len() < plain.len()).then_some(packed))
    }

    pub(super) fn decoder<'a>(self, packed: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::None => Box::new(packed),
            Self::Zlib => Box::new(flate2::read::ZlibDecoder::new(packed)),
            Self::Bz2 => Box::new(bzip2::read::BzDecoder::new(packed)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::new(packed)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG_MAX)?;
                Box::new(decoder)
            }
        })
    }
}
