//! Writing a disk in the format LUKS 1, which is what Nova's hypervisors open.
//!
//! A header holds a random master key, which is encrypted with the passphrase. The payload behind
//! it is encrypted with AES-256-XTS, a sector at a time.

use std::num::NonZeroU32;

use aes::Aes256;
use aes::cipher::KeyInit;
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use xts_mode::{Xts128, get_tweak_default};

use crate::driver::{Blocks, Buffer, Result};
use crate::random;

/// So much of a disk is not its payload
pub(crate) const HEADER_BYTES: u64 = 2 << 20;
const SECTOR_BYTES: usize = 512;
const KEY_BYTES: usize = 64;
/// The master key is spread over so many keys' length, so that to wipe any part destroys it
const STRIPES: usize = 4000;
const SLOT_COUNT: usize = 8;
/// The format's least. A passphrase here is a random key, which no count would make harder to guess.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(1000).unwrap();
const SLOT_ACTIVE: u32 = 0x00AC_71F3;
const SLOT_UNUSED: u32 = 0xDEAD;

type Key = [u8; KEY_BYTES];

/// The payload of a disk that has just been formatted
pub(crate) struct Payload<'a> {
    disk: &'a dyn Blocks,
    cipher: Xts128<Aes256>,
}

impl<'a> Payload<'a> {
    /// Writes a header with a new master key, so that whatever the disk held becomes noise
    pub(crate) fn format(disk: &'a dyn Blocks, passphrase: &[u8]) -> Result<Self> {
        let (master, slot_salt, digest_salt): (Key, [u8; 32], [u8; 32]) =
            (random(), random(), random());
        let mut fields = b"LUKS\xba\xbe\0\x01".to_vec();
        for name in ["aes", "xts-plain64", "sha256"] {
            fields.extend(padded::<32>(name));
        }
        fields.extend(sectors(HEADER_BYTES as usize));
        fields.extend((KEY_BYTES as u32).to_be_bytes());
        fields.extend(derive::<20>(&master, &digest_salt));
        fields.extend(digest_salt);
        fields.extend(ITERATIONS.get().to_be_bytes());
        fields.extend(padded::<40>(&crate::model::new_id()));
        for slot in 0..SLOT_COUNT {
            let (state, iterations, salt) = match slot {
                0 => (SLOT_ACTIVE, ITERATIONS.get(), slot_salt),
                _ => (SLOT_UNUSED, 0, [0; 32]),
            };
            fields.extend([state, iterations].map(u32::to_be_bytes).as_flattened());
            fields.extend(salt);
            fields.extend(sectors(slot_offset(slot)));
            fields.extend((STRIPES as u32).to_be_bytes());
        }

        let mut header = Buffer::new(slot_offset(1));
        header[..fields.len()].copy_from_slice(&fields);
        let stripes = &mut header[slot_offset(0)..][..STRIPES * KEY_BYTES];
        spread(&master, stripes);
        cipher(&derive(passphrase, &slot_salt)).encrypt_area(
            stripes,
            SECTOR_BYTES,
            0,
            get_tweak_default,
        );
        disk.write_at(&header, 0)?;
        Ok(Self { disk, cipher: cipher(&master) })
    }

    /// Encrypts whole sectors in place, and writes them
    pub(crate) fn write_at(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        let sector = u128::from(offset) / SECTOR_BYTES as u128;
        self.cipher.encrypt_area(bytes, SECTOR_BYTES, sector, get_tweak_default);
        self.disk.write_at(bytes, HEADER_BYTES + offset)
    }
}

/// The format's anti-forensic split: random stripes, and a last one that makes them all yield `key`
fn spread(key: &Key, stripes: &mut [u8]) {
    let xor = |one: &Key, other: &Key| std::array::from_fn(|at| one[at] ^ other[at]);
    let Some((last, others)) = stripes.as_chunks_mut().0.split_last_mut() else { return };
    let mut mixed = [0; KEY_BYTES];
    for stripe in others {
        *stripe = random();
        mixed = xor(&mixed, stripe);
        for (number, part) in (0_u32..).zip(mixed.chunks_mut(SHA256_OUTPUT_LEN)) {
            let hash = digest(&SHA256, &[&number.to_be_bytes(), &*part].concat());
            part.copy_from_slice(hash.as_ref());
        }
    }
    *last = xor(&mixed, key);
}

fn cipher(key: &Key) -> Xts128<Aes256> {
    let half = |bytes| Aes256::new_from_slice(bytes).expect("it has 32 bytes");
    Xts128::new(half(&key[..KEY_BYTES / 2]), half(&key[KEY_BYTES / 2..]))
}

fn derive<const N: usize>(secret: &[u8], salt: &[u8]) -> [u8; N] {
    let mut derived = [0; N];
    pbkdf2::derive(PBKDF2_HMAC_SHA256, ITERATIONS, salt, secret, &mut derived);
    derived
}

/// Where a slot's stripes are, each on a boundary of 4 KiB
fn slot_offset(slot: usize) -> usize {
    4096 + slot * (STRIPES * KEY_BYTES).next_multiple_of(4096)
}

fn sectors(bytes: usize) -> [u8; 4] {
    ((bytes / SECTOR_BYTES) as u32).to_be_bytes()
}

fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0))
}
