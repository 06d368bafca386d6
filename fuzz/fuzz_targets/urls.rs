//! A transport URL is read or refused, and its password shows in neither case. Nothing connects.
#![no_main]

use arneb_rpc::Transport;

const PASSWORD: &str = "Pa55w0rdOfTheFuzzer";

libfuzzer_sys::fuzz_target!(|text: &str| {
    // With TLS on, the text could name any file to be read.
    if text.contains("ssl=") || text.contains(PASSWORD) {
        return;
    }
    _ = Transport::new(text);
    let url = format!("rabbit://user:{PASSWORD}@{text}");
    let shown = match Transport::new(&url) {
        Ok(transport) => format!("{transport:?}"),
        Err(error) => format!("{error} {error:?}"),
    };
    assert!(!shown.contains(PASSWORD), "{shown}");
});
