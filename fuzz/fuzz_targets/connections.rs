//! Two clients on a broker with a simulated disk.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| arneb_broker::fuzzing::play_clients(input));
