//! A start on a data folder whose journal, checkpoint and segments are damaged.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| arneb_amqp_server::fuzzing::recover_from_damage(input));
