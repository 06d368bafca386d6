//! What the observer reads without parsing: a body's fields, its tokens, and the id in a log line.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| arneb_observer::fuzzing::check(input));
