//! Bodies that prove where they came from and where they belong.
//!
//! A body is a sealed [`Label`], then a stretch of the run's random bytes that the seal picks. So
//! nothing is remembered per message, and compression in the broker gains nothing.

use std::iter::repeat_with;

pub(crate) const LABEL_BYTES: usize = 16;
/// The address of a message that every queue of a fanout gets
pub(crate) const EVERY_QUEUE: u16 = u16::MAX;

const SEAL_BITS: u32 = 24;
const INDEX_BITS: u32 = 40;
const FILLER_OFFSETS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) publisher: u16,
    /// The queue that it is meant for, or [`EVERY_QUEUE`]
    pub(crate) address: u16,
    /// How many messages the publisher sent to that address before this one
    pub(crate) index: u64,
    /// By the session's clock, which wraps
    pub(crate) sent_us: u32,
}

/// Writes and reads the bodies of one run, which all have one size
pub(crate) struct Bodies {
    size: usize,
    salt: u64,
    noise: Vec<u8>,
}

impl Bodies {
    pub(crate) fn new(size: usize) -> Self {
        assert!(size >= LABEL_BYTES, "the settings were validated");
        let mut random = fastrand::Rng::new();
        let noise = repeat_with(|| random.u8(..)).take(FILLER_OFFSETS + size).collect();
        Self { size, salt: random.u64(..), noise }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(crate) fn write(&self, label: Label, out: &mut Vec<u8>) {
        let route = u64::from(label.publisher) << 16 | u64::from(label.address);
        let (high, low) = (route << 32 | u64::from(label.sent_us), label.index << SEAL_BITS);
        let seal = self.seal(high, low);
        out.extend_from_slice(&(u128::from(high) << 64 | u128::from(low | seal)).to_be_bytes());
        out.extend_from_slice(self.filler(seal));
    }

    /// Returns `None` unless this run wrote exactly these bytes
    #[inline]
    pub(crate) fn read(&self, body: &[u8]) -> Option<Label> {
        let (label, filler) = body.split_first_chunk::<LABEL_BYTES>()?;
        let label = u128::from_be_bytes(*label);
        let (high, index) = ((label >> 64) as u64, label as u64 >> SEAL_BITS);
        let seal = self.seal(high, index << SEAL_BITS);
        (label as u64 == index << SEAL_BITS | seal && filler == self.filler(seal)).then_some(
            Label {
                publisher: (high >> 48) as u16,
                address: (high >> 32) as u16,
                index,
                sent_us: high as u32,
            },
        )
    }

    /// A multiplicative hash of the label's other bits
    #[inline]
    fn seal(&self, high: u64, low: u64) -> u64 {
        const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
        let mixed = (high ^ self.salt).wrapping_mul(ODD).rotate_left(32) ^ low;
        mixed.wrapping_mul(ODD) >> INDEX_BITS
    }

    #[inline]
    fn filler(&self, seal: u64) -> &[u8] {
        &self.noise[seal as usize % FILLER_OFFSETS..][..self.size - LABEL_BYTES]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LABEL: Label =
        Label { publisher: 999, address: EVERY_QUEUE, index: (1 << INDEX_BITS) - 1, sent_us: 7 };

    fn written(size: usize) -> (Bodies, Vec<u8>) {
        fastrand::seed(1);
        let (bodies, mut body) = (Bodies::new(size), Vec::new());
        bodies.write(LABEL, &mut body);
        (bodies, body)
    }

    #[test]
    fn a_body_has_its_size_and_gives_its_label_back() {
        for size in [LABEL_BYTES, 17, 200_000] {
            let (bodies, body) = written(size);
            assert_eq!((body.len(), bodies.read(&body)), (size, Some(LABEL)));
        }
    }

    #[test]
    fn any_flipped_bit_is_noticed() {
        let (bodies, body) = written(40);
        for bit in 0..body.len() * 8 {
            let mut altered = body.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(bodies.read(&altered), None, "bit {bit}");
        }
    }

    #[test]
    fn a_body_of_another_length_or_run_is_noticed() {
        let (bodies, body) = written(LABEL_BYTES);
        assert_eq!(bodies.read(&body[..15]), None);
        assert_eq!(bodies.read(&[&body[..], &[0]].concat()), None);
        assert_eq!(Bodies::new(LABEL_BYTES).read(&body), None);
    }
}
