use arneb_stomp::frame::{Decoded, Decoder, parse};

use crate::Login;

pub(crate) fn greeting(Login { user, password }: Login<'_>) -> Vec<u8> {
    format!("CONNECT\naccept-version:1.2\nhost:/\nlogin:{user}\npasscode:{password}\n\n\0").into()
}

pub(crate) fn publish(queue: &str, number: u16, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "SEND\ndestination:/amq/queue/{queue}\npersistent:true\nreceipt:{number}\ncontent-length:{}\n\n",
        body.len()
    );
    [head.as_bytes(), body, b"\0"].concat()
}

pub(crate) fn acknowledged(mut output: &[u8]) -> Vec<u16> {
    let mut numbers = Vec::new();
    loop {
        match Decoder::new(1 << 30).decode(output).expect("it is STOMP") {
            Decoded::Frame(frame, len) => {
                let id = frame.header("receipt-id").filter(|_| frame.command == b"RECEIPT");
                numbers.extend(id.and_then(parse::<u16>));
                output = &output[len..];
            }
            Decoded::Blank(len) => output = &output[len..],
            Decoded::Partial(_) => return numbers,
        }
    }
}
