//! Holds the codec against `amq-protocol`, an independent one that is generated from the
//! specification.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::protocol::{AMQPClass, BasicProperties, basic, exchange, queue};
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable};
use arneb_amqp::{ContentHeader, DecodeError, Frame, Method, Properties, Table, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proptest::{collection, option};

fn their_bytes(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).unwrap().write
}

fn payload(wire: &[u8]) -> &[u8] {
    Frame::decode(wire, u32::MAX).unwrap().unwrap().payload
}

fn their_table(table: Table<'_>) -> FieldTable {
    let mut theirs = FieldTable::default();
    for (key, value) in table.iter() {
        theirs.insert(str::from_utf8(key).unwrap().into(), their_value(value));
    }
    theirs
}

fn their_value(value: Value<'_>) -> AMQPValue {
    match value {
        Value::Bool(flag) => AMQPValue::Boolean(flag),
        Value::I8(n) => AMQPValue::ShortShortInt(n),
        Value::U8(n) => AMQPValue::ShortShortUInt(n),
        Value::I16(n) => AMQPValue::ShortInt(n),
        Value::U16(n) => AMQPValue::ShortUInt(n),
        Value::I32(n) => AMQPValue::LongInt(n),
        Value::U32(n) => AMQPValue::LongUInt(n),
        Value::I64(n) => AMQPValue::LongLongInt(n),
        Value::F32(n) => AMQPValue::Float(n),
        Value::F64(n) => AMQPValue::Double(n),
        Value::Decimal { scale, digits } => {
            AMQPValue::DecimalValue(DecimalValue { scale, value: digits })
        }
        Value::String(bytes) => AMQPValue::LongString(bytes.to_vec().into()),
        Value::Bytes(bytes) => AMQPValue::ByteArray(bytes.to_vec().into()),
        Value::Timestamp(seconds) => AMQPValue::Timestamp(seconds),
        Value::Void => AMQPValue::Void,
        Value::Array(array) => {
            AMQPValue::FieldArray(array.iter().map(their_value).collect::<Vec<_>>().into())
        }
        Value::Table(table) => AMQPValue::FieldTable(their_table(table)),
    }
}

fn name() -> impl Strategy<Value = String> {
    "[a-zé.*#]{0,20}"
}

fn table_of(values: impl Strategy<Value = AMQPValue>) -> impl Strategy<Value = FieldTable> {
    collection::vec((name(), values), 0..5).prop_map(|entries| {
        let mut table = FieldTable::default();
        for (key, value) in entries {
            table.insert(key.into(), value);
        }
        table
    })
}

fn table() -> impl Strategy<Value = FieldTable> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(AMQPValue::Boolean),
        any::<i8>().prop_map(AMQPValue::ShortShortInt),
        any::<u8>().prop_map(AMQPValue::ShortShortUInt),
        any::<i16>().prop_map(AMQPValue::ShortInt),
        any::<u16>().prop_map(AMQPValue::ShortUInt),
        any::<i32>().prop_map(AMQPValue::LongInt),
        any::<u32>().prop_map(AMQPValue::LongUInt),
        any::<i64>().prop_map(AMQPValue::LongLongInt),
        any::<f32>().prop_map(AMQPValue::Float),
        any::<f64>().prop_map(AMQPValue::Double),
        any::<(u8, u32)>()
            .prop_map(|(scale, value)| AMQPValue::DecimalValue(DecimalValue { scale, value })),
        any::<Vec<u8>>().prop_map(|bytes| AMQPValue::LongString(bytes.into())),
        any::<Vec<u8>>().prop_map(|bytes| AMQPValue::ByteArray(bytes.into())),
        any::<u64>().prop_map(AMQPValue::Timestamp),
        Just(AMQPValue::Void),
    ];
    table_of(leaf.prop_recursive(3, 20, 4, |inner| {
        prop_oneof![
            collection::vec(inner.clone(), 0..4)
                .prop_map(|list| AMQPValue::FieldArray(list.into())),
            table_of(inner).prop_map(AMQPValue::FieldTable),
        ]
    }))
}

/// Zeros make empty strings and tables, so that random bytes often fit a method's fields
fn sparse_bytes() -> impl Strategy<Value = Vec<u8>> {
    collection::vec(prop_oneof![8 => Just(0), 2 => 0..4u8, 1 => 0..128u8], 40)
}

const CLASSES: [u16; 8] = [10, 20, 30, 40, 50, 60, 85, 90];

fn method_frame(class: u16, method: u16, fields: &[u8]) -> Vec<u8> {
    let len = (4 + fields.len() as u32).to_be_bytes();
    [
        &[1, 0, u8::from(class != 10)][..],
        &len,
        &class.to_be_bytes(),
        &method.to_be_bytes(),
        fields,
        &[0xCE],
    ]
    .concat()
}

/// The one length at which `fields` are a whole method, if there is one
fn fit(class: u16, method: u16, fields: &[u8]) -> Option<Vec<u8>> {
    let wire = method_frame(class, method, fields);
    match Method::decode(payload(&wire)) {
        Err(DecodeError::TrailingBytes(extra)) => {
            Some(method_frame(class, method, &fields[..fields.len() - extra]))
        }
        _ => None,
    }
}

#[test]
fn both_know_the_same_methods() {
    for (class, method) in CLASSES.into_iter().flat_map(|class| (0..130).map(move |m| (class, m))) {
        let theirs_fits = (0..20)
            .any(|len| parse_frame(&method_frame(class, method, &[0; 20][..len])[..]).is_ok());
        assert_eq!(fit(class, method, &[0; 40]).is_some(), theirs_fits, "{class}.{method}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_method_means_the_same_after_passing_through(fields in sparse_bytes()) {
        let ids = CLASSES.into_iter().flat_map(|class| (10..=120).map(move |m| (class, m)));
        // The obsolete access class has flags that nothing reads.
        for (class, method) in ids.filter(|&(class, _)| class != 30) {
            let Some(wire) = fit(class, method, &fields) else { continue };
            let mut again = Vec::new();
            Method::decode(payload(&wire)).unwrap().encode_frame(u16::from(class != 10), &mut again);
            prop_assert_eq!(parse_frame(&again[..]).unwrap().1, parse_frame(&wire[..]).unwrap().1);
        }
    }

    #[test]
    fn fields_and_flags_have_the_same_names(
        (a, b) in (name(), name()),
        [f0, f1, f2, f3, f4] in any::<[bool; 5]>(),
        arguments in table(),
    ) {
        let frame = |class| their_bytes(&AMQPFrame::Method(1, class));
        let wire = frame(AMQPClass::Queue(queue::AMQPMethod::Declare(queue::Declare {
            queue: a.as_str().into(), passive: f0, durable: f1, exclusive: f2, auto_delete: f3,
            nowait: f4, arguments: arguments.clone(),
        })));
        let ours = Method::decode(payload(&wire)).unwrap();
        let Method::QueueDeclare { arguments: table, .. } = ours else { panic!("{ours:?}") };
        prop_assert_eq!(their_table(table), arguments.clone());
        prop_assert_eq!(ours, Method::QueueDeclare {
            queue: &a, passive: f0, durable: f1, exclusive: f2, auto_delete: f3, no_wait: f4,
            arguments: table,
        });

        let wire = frame(AMQPClass::Exchange(exchange::AMQPMethod::Declare(exchange::Declare {
            exchange: a.as_str().into(), kind: b.as_str().into(), passive: f0, durable: f1,
            auto_delete: f2, internal: f3, nowait: f4, arguments: arguments.clone(),
        })));
        prop_assert_eq!(Method::decode(payload(&wire)).unwrap(), Method::ExchangeDeclare {
            exchange: &a, kind: &b, passive: f0, durable: f1, auto_delete: f2, internal: f3,
            no_wait: f4, arguments: table,
        });

        let wire = frame(AMQPClass::Basic(basic::AMQPMethod::Consume(basic::Consume {
            queue: a.as_str().into(), consumer_tag: b.as_str().into(), no_local: f0, no_ack: f1,
            exclusive: f2, nowait: f3, arguments,
        })));
        prop_assert_eq!(Method::decode(payload(&wire)).unwrap(), Method::BasicConsume {
            queue: &a, consumer_tag: &b, no_local: f0, no_ack: f1, exclusive: f2, no_wait: f3,
            arguments: table,
        });

        let wire = frame(AMQPClass::Basic(basic::AMQPMethod::Publish(basic::Publish {
            exchange: a.as_str().into(), routing_key: b.as_str().into(), mandatory: f0, immediate: f1,
        })));
        prop_assert_eq!(Method::decode(payload(&wire)).unwrap(), Method::BasicPublish {
            exchange: a.as_bytes(), routing_key: b.as_bytes(), mandatory: f0, immediate: f1,
        });
    }

    #[test]
    fn properties_are_read_and_written_alike(
        texts in collection::vec(option::of(name()), 10),
        headers in option::of(table()),
        (mode, priority, timestamp) in any::<(Option<u8>, Option<u8>, Option<u64>)>(),
        body_size in any::<u32>(),
    ) {
        fn with<T>(to: BasicProperties, value: Option<T>, set: fn(BasicProperties, T) -> BasicProperties) -> BasicProperties {
            value.into_iter().fold(to, set)
        }
        let setters = [
            BasicProperties::with_content_type, BasicProperties::with_content_encoding,
            BasicProperties::with_correlation_id, BasicProperties::with_reply_to,
            BasicProperties::with_expiration, BasicProperties::with_message_id,
            BasicProperties::with_type, BasicProperties::with_user_id,
            BasicProperties::with_app_id, BasicProperties::with_cluster_id,
        ];
        let mut theirs = BasicProperties::default();
        for (text, set) in texts.iter().zip(setters) {
            theirs = with(theirs, text.as_deref().map(Into::into), set);
        }
        theirs = with(theirs, headers.clone(), BasicProperties::with_headers);
        theirs = with(theirs, mode, BasicProperties::with_delivery_mode);
        theirs = with(theirs, priority, BasicProperties::with_priority);
        theirs = with(theirs, timestamp, BasicProperties::with_timestamp);
        let header = AMQPContentHeader { class_id: 60, body_size: body_size.into(), properties: theirs };
        let wire = their_bytes(&AMQPFrame::Header(1, header));

        let header = ContentHeader::decode(payload(&wire)).unwrap();
        let ours = Properties::decode(header.properties).unwrap();
        let our_texts = [
            ours.content_type, ours.content_encoding, ours.correlation_id, ours.reply_to,
            ours.expiration, ours.message_id, ours.kind, ours.user_id, ours.app_id, ours.cluster_id,
        ];
        prop_assert!(our_texts.into_iter().eq(texts.iter().map(|text| text.as_deref().map(str::as_bytes))));
        prop_assert_eq!(ours.headers.map(their_table), headers);
        prop_assert_eq!((ours.delivery_mode, ours.priority, ours.timestamp), (mode, priority, timestamp));

        let rebuilt: Option<arneb_amqp::TableBuf> = ours.headers.map(|table| table.iter().collect());
        let ours = Properties { headers: rebuilt.as_ref().map(|table| table.as_table()), ..ours };
        let mut again = Vec::new();
        arneb_amqp::encode_header_frame(1, &ours.to_vec(), header.body_len as usize, &mut again);
        prop_assert_eq!(again, wire);
    }

    #[test]
    fn a_damaged_table_is_refused_or_read_to_its_end(
        arguments in table(),
        damage in collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let properties = BasicProperties::default().with_headers(arguments);
        let header = AMQPContentHeader { class_id: 60, body_size: 0, properties };
        let wire = their_bytes(&AMQPFrame::Header(1, header));
        let mut bytes = ContentHeader::decode(payload(&wire)).unwrap().properties.to_vec();
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        if let Ok(Properties { headers: Some(table), .. }) = Properties::decode(&bytes) {
            let rebuilt: arneb_amqp::TableBuf = table.iter().collect();
            prop_assert_eq!(rebuilt.as_table().as_bytes().len(), table.as_bytes().len());
        }
    }
}
