use std::fs::File;
use std::io::{self, Read, Seek};

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

/// Copies the parts of `source` that hold data to the same places in `target`, so holes stay holes
pub(super) fn copy_data(source: &File, mut target: &File) -> io::Result<()> {
    let mut end = 0;
    loop {
        let start = match seek(source, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return Ok(()),
            start => start?,
        };
        end = seek(source, SeekFrom::Hole(start))?;
        seek(source, SeekFrom::Start(start))?;
        target.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut source.take(end - start), &mut target)?;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FILE_BYTES: usize = 1 << 18;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn copy_has_the_same_bytes(writes in vec((0..FILE_BYTES, 1..9000_usize, 1..=255_u8), 0..8)) {
            let [source, target] = [(); 2].map(|()| tempfile::tempfile().unwrap());
            let mut expected = vec![0; FILE_BYTES];
            for (start, length, byte) in writes {
                let part = &mut expected[start..(start + length).min(FILE_BYTES)];
                part.fill(byte);
                source.write_all_at(part, start as u64).unwrap();
            }
            for file in [&source, &target] {
                file.set_len(FILE_BYTES as u64).unwrap();
            }
            copy_data(&source, &target).unwrap();
            let mut copied = vec![1; FILE_BYTES];
            target.read_exact_at(&mut copied, 0).unwrap();
            prop_assert!(copied == expected);
        }
    }
}
