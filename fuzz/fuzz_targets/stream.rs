#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| arneb_speakers::Speaker::Stream.play(input));
