//! Whatever is read as a request, a reply or a notification can be passed on.
#![no_main]

use arneb_oslo::{Caller, Compression, Notification, Reply, Request, envelope};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let inflated = [Compression::Gzip, Compression::Bzip2].map(|it| it.inflate(input));
    for body in inflated.iter().flatten().map(Vec::as_slice).chain([input]) {
        if let Ok(payload) = envelope::open(body) {
            assert_eq!(envelope::open(&envelope::seal(&payload)).unwrap(), payload);
            check_payload(&payload);
        }
    }
});

fn check_payload(payload: &str) {
    match Request::decode(payload) {
        Ok(request) => {
            let again = Request::decode(&request.encode()).unwrap();
            assert_eq!((&again.method, &again.context), (&request.method, &request.context));
            assert_eq!(again.args.parse::<Value>().ok(), request.args.parse().ok());
        }
        Err(_) => drop(Caller::salvage(payload)),
    }
    match Reply::decode(payload) {
        Ok(reply) => assert_eq!(Reply::decode(&reply.encode()).unwrap().msg_id, reply.msg_id),
        Err(_) => drop(Reply::salvage_msg_id(payload)),
    }
    if let Ok(notification) = Notification::decode(payload) {
        let again = Notification::decode(&notification.encode()).unwrap();
        assert_eq!(again.payload.text(), notification.payload.text());
    }
}
