//! Two clients on a broker with a simulated disk.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| arneb_amqp_server::fuzzing::play_clients(input));
