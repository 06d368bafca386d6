use arneb_amqp10::descriptor::*;
use arneb_amqp10::{AMQP_HEADER, Descriptor, Fields, Frame, SASL_HEADER, Value, put_frame};

use crate::Login;

/// It also begins a session
pub(crate) fn greeting(login: Login<'_>) -> Vec<u8> {
    let mut out = SASL_HEADER.to_vec();
    put_frame(&mut out, 0, SASL_INIT, 0, |it| {
        _ = it.all([Value::symbol("PLAIN"), Value::Binary(&login.plain())])
    });
    out.extend(AMQP_HEADER);
    put_frame(&mut out, 0, OPEN, 0, |it| _ = it.push("speaker".into()));
    put_frame(&mut out, 0, BEGIN, 0, |it| {
        _ = it.push(Value::Null).all([0, 1000, 1000].map(Value::Uint))
    });
    out
}

pub(crate) fn attach(queue: &str) -> Vec<u8> {
    let mut out = Vec::new();
    put_frame(&mut out, 0, ATTACH, 0, |fields| {
        fields.all(["link".into(), Value::Uint(0), Value::Bool(false), Value::Null, Value::Null]);
        Fields::described(fields.nested(), SOURCE);
        Fields::described(fields.nested(), TARGET).push(format!("/queues/{queue}").as_str().into());
        fields.all([Value::Null, Value::Null, Value::Uint(0)]);
    });
    out
}

pub(crate) fn publish(number: u16, body: &[u8]) -> Vec<u8> {
    let (mut out, mut message) = (Vec::new(), Vec::new());
    Fields::described(&mut message, HEADER).push(Value::Bool(true));
    Descriptor::Code(DATA).encode(&mut message);
    Value::Binary(body).encode(&mut message);
    put_frame(&mut out, 0, TRANSFER, message.len(), |it| {
        it.all([
            Value::Uint(0),
            Value::Uint(number.into()),
            Value::Binary(&number.to_be_bytes()),
            Value::Uint(0),
        ]);
    });
    [out, message].concat()
}

pub(crate) fn acknowledged(mut output: &[u8]) -> Vec<u16> {
    let mut numbers = Vec::new();
    loop {
        output = output
            .strip_prefix(&SASL_HEADER)
            .or(output.strip_prefix(&AMQP_HEADER))
            .unwrap_or(output);
        let Some(frame) = Frame::decode(output, u32::MAX).expect("it is AMQP 1.0") else {
            return numbers;
        };
        let [_, first, last, _, state] = frame.fields.fields().expect("they are whole");
        if let (Some(DISPOSITION), Some((ACCEPTED, _)), Some(first)) =
            (frame.code, state.as_described(), first.as_u32())
        {
            numbers.extend(first as u16..=last.as_u32().unwrap_or(first) as u16);
        }
        output = &output[frame.len..];
    }
}
