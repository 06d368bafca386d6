//! Writing JSON text as a JSON string, and reading it back.
//!
//! Such text has a quote every few bytes, some backslashes, and no control character. serde_json
//! starts a new search at each quote. Here one pass finds all of them in a block, and the runs
//! between them are copied at a fixed length, so that no branch depends on a run's length.

use std::ops::Range;

/// One for each bit of a `u64`
const BLOCK_BYTES: usize = 64;

/// Appends `text` as a JSON string. Gives up halfway if it holds a control character.
pub(crate) fn quote(text: &[u8], output: &mut Vec<u8>) -> Option<()> {
    output.push(b'"');
    let mut start = 0;
    for at in Specials::of(text) {
        if text[at] < b' ' {
            return None;
        }
        append(text, start..at, output);
        output.push(b'\\');
        start = at;
    }
    output.extend_from_slice(&text[start..]);
    output.push(b'"');
    Some(())
}

/// Reads a JSON string in which only quotes and backslashes are escaped, and no other text
pub(crate) fn unquote(quoted: &[u8]) -> Option<Vec<u8>> {
    let text = quoted.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    let (mut output, mut start) = (Vec::with_capacity(text.len()), 0);
    let mut specials = Specials::of(text);
    while let Some(at) = specials.next() {
        let [b'\\', b'"' | b'\\', ..] = text[at..] else { return None };
        append(text, start..at, &mut output);
        start = specials.next()?;
    }
    output.extend_from_slice(&text[start..]);
    Some(output)
}

#[inline(always)]
fn append(text: &[u8], run: Range<usize>, output: &mut Vec<u8>) {
    match text[run.start..].first_chunk::<BLOCK_BYTES>() {
        Some(block) if run.len() <= BLOCK_BYTES => {
            let end = output.len() + run.len();
            output.extend_from_slice(block);
            output.truncate(end);
        }
        _ => output.extend_from_slice(&text[run]),
    }
}

/// The positions of the bytes that a JSON string must escape
struct Specials<'a> {
    text: &'a [u8],
    block_start: usize,
    /// A bit for each position in the block that is still to be returned
    bits: u64,
}

impl<'a> Specials<'a> {
    fn of(text: &'a [u8]) -> Self {
        Self { text, block_start: 0, bits: special_bits(text) }
    }
}

impl Iterator for Specials<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            self.block_start += BLOCK_BYTES;
            self.bits = special_bits(self.text.get(self.block_start..)?);
        }
        let at = self.block_start + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(at)
    }
}

/// Returns a bit for each byte in the first block of `text` that a JSON string must escape
fn special_bits(text: &[u8]) -> u64 {
    /// A product with this has the lowest bit of each of a word's bytes in its highest byte
    const GATHER: u64 = 0x0102_0408_1020_4080;

    let mut padded = [b' '; BLOCK_BYTES];
    let block = text.first_chunk().unwrap_or_else(|| {
        padded[..text.len()].copy_from_slice(text);
        &padded
    });
    let mut flags = [0; BLOCK_BYTES];
    for (flag, &byte) in flags.iter_mut().zip(block) {
        *flag = u8::from((byte < b' ') | (byte == b'"') | (byte == b'\\'));
    }
    let words = flags.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    words.rfold(0, |bits, word| (bits << 8) | (word.wrapping_mul(GATHER) >> 56))
}
