//! Unpacks a sub-batch.

use std::borrow::Cow;
use std::io::Read;

use arneb_amqp::Reader;

/// Its records, each after its length, or `None` unless they come to exactly `len` bytes
pub(crate) fn inflate(compression: u8, data: &[u8], len: usize) -> Option<Cow<'_, [u8]>> {
    let decoder: Box<dyn Read> = match compression {
        0 => return Some(data.into()),
        1 => Box::new(flate2::read::GzDecoder::new(data)),
        2 => Box::new(snap::read::FrameDecoder::new(data)),
        3 => Box::new(lz4_flex::frame::FrameDecoder::new(data)),
        4 => Box::new(ruzstd::decoding::StreamingDecoder::new(data).ok()?),
        _ => return None,
    };
    let mut records = Vec::new();
    decoder.take(len as u64 + 1).read_to_end(&mut records).ok()?;
    (records.len() == len).then(|| records.into())
}

/// `None` unless there are exactly `count`
pub(crate) fn records(bytes: &[u8], count: u16) -> Option<Vec<&[u8]>> {
    let mut reader = Reader::new(bytes);
    let records = (0..count).map(|_| reader.long("").ok()).collect::<Option<_>>()?;
    reader.is_empty().then_some(records)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn each_compression_gives_the_records_back_and_no_more_than_was_announced() {
        let plain = b"\0\0\0\x03one\0\0\0\0\0\0\0\x05three";
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        let (mut snappy, mut lz4) = (
            snap::write::FrameEncoder::new(Vec::new()),
            lz4_flex::frame::FrameEncoder::new(Vec::new()),
        );
        [&mut gzip as &mut dyn Write, &mut snappy, &mut lz4]
            .into_iter()
            .for_each(|it| it.write_all(plain).unwrap());
        let zstd = ruzstd::encoding::compress_to_vec(
            &plain[..],
            ruzstd::encoding::CompressionLevel::Fastest,
        );
        for (compression, data) in (1..).zip([
            gzip.finish().unwrap(),
            snappy.into_inner().unwrap(),
            lz4.finish().unwrap(),
            zstd,
        ]) {
            let bytes = inflate(compression, &data, plain.len()).unwrap();
            assert_eq!(records(&bytes, 3).unwrap(), [&b"one"[..], b"", b"three"]);
            assert_eq!((records(&bytes, 2), records(&bytes, 4)), (None, None));
            assert_eq!(inflate(compression, &data, plain.len() - 1), None);
        }
    }
}
