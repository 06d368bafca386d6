//! The type system beside `serde_amqp`, and its limits.

use arneb_amqp::Reader;
use arneb_amqp10::{DEPTH_MAX, Descriptor, Error, Fields, Frame, Items, Sections, Value};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_amqp::Value as Theirs;
use serde_amqp::described::Described;

fn values() -> impl Strategy<Value = Theirs> {
    let leaf = prop_oneof![
        Just(Theirs::Null),
        any::<bool>().prop_map(Theirs::Bool),
        any::<u8>().prop_map(Theirs::Ubyte),
        any::<u16>().prop_map(Theirs::Ushort),
        any::<i8>().prop_map(Theirs::Byte),
        any::<i16>().prop_map(Theirs::Short),
        // Small numbers have shorter forms.
        (any::<u32>(), 0..32).prop_map(|(n, shift)| Theirs::Uint(n >> shift)),
        (any::<u64>(), 0..64).prop_map(|(n, shift)| Theirs::Ulong(n >> shift)),
        (any::<i32>(), 0..32).prop_map(|(n, shift)| Theirs::Int(n >> shift)),
        (any::<i64>(), 0..64).prop_map(|(n, shift)| Theirs::Long(n >> shift)),
        any::<f32>().prop_map(|n| Theirs::Float(n.into())),
        any::<f64>().prop_map(|n| Theirs::Double(n.into())),
        any::<char>().prop_map(Theirs::Char),
        any::<i64>().prop_map(|ms| Theirs::Timestamp(ms.into())),
        any::<[u8; 16]>().prop_map(|bytes| Theirs::Uuid(bytes.into())),
        vec(any::<u8>(), 0..300).prop_map(|bytes| Theirs::Binary(bytes.into())),
        "[a-z ]{0,300}".prop_map(Theirs::String),
        "[a-z:]{0,300}".prop_map(|text| Theirs::Symbol(text.into())),
        vec(any::<i16>().prop_map(Theirs::Short), 1..200).prop_map(|all| Theirs::Array(all.into())),
    ];
    leaf.prop_recursive(4, 40, 6, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..6).prop_map(Theirs::List),
            vec(("[a-z]{1,4}".prop_map(Theirs::String), inner.clone()), 0..4)
                .prop_map(|it| Theirs::Map(it.into_iter().collect())),
            (0..1000u64, vec(inner, 0..3))
                .prop_map(|(code, fields)| described(code, Theirs::List(fields))),
        ]
    })
}

fn described(code: u64, value: Theirs) -> Theirs {
    Theirs::Described(
        Described { descriptor: serde_amqp::descriptor::Descriptor::Code(code), value }.into(),
    )
}

fn to_theirs(value: Value<'_>) -> Theirs {
    let all = |items: Items<'_>| Vec::from_iter(items.iter().map(to_theirs));
    match value {
        Value::Null => Theirs::Null,
        Value::Bool(it) => Theirs::Bool(it),
        Value::Ubyte(n) => Theirs::Ubyte(n),
        Value::Ushort(n) => Theirs::Ushort(n),
        Value::Uint(n) => Theirs::Uint(n),
        Value::Ulong(n) => Theirs::Ulong(n),
        Value::Byte(n) => Theirs::Byte(n),
        Value::Short(n) => Theirs::Short(n),
        Value::Int(n) => Theirs::Int(n),
        Value::Long(n) => Theirs::Long(n),
        Value::Float(n) => Theirs::Float(n.into()),
        Value::Double(n) => Theirs::Double(n.into()),
        Value::Char(n) => Theirs::Char(n.try_into().unwrap()),
        Value::Timestamp(ms) => Theirs::Timestamp(ms.into()),
        Value::Uuid(bytes) => Theirs::Uuid((*bytes).into()),
        Value::Binary(bytes) => Theirs::Binary(bytes.to_vec().into()),
        Value::String(_) => Theirs::String(value.as_str().unwrap().into()),
        Value::Symbol(_) => Theirs::Symbol(value.as_str().unwrap().into()),
        Value::List(items) => Theirs::List(all(items)),
        Value::Array(items) => Theirs::Array(all(items).into()),
        Value::Map(items) => {
            Theirs::Map(items.pairs().map(|(key, it)| (to_theirs(key), to_theirs(it))).collect())
        }
        Value::Described(Descriptor::Code(code), _) => {
            described(code, to_theirs(value.undescribed()))
        }
        Value::Described(..) | Value::Decimal(_) => unreachable!("none is made"),
    }
}

/// Writes each list and map anew, so that no bytes are only copied
fn write(value: Value<'_>, out: &mut Vec<u8>) {
    let mut fields = match value {
        Value::List(_) => Fields::list(out),
        Value::Map(_) => Fields::map(out),
        _ => return value.encode(out),
    };
    value.items().iter().for_each(|item| write(item, fields.nested()));
}

fn read(bytes: &[u8]) -> Result<Value<'_>, Error> {
    let value = Value::decode(&mut Reader::new(bytes))?;
    value.check().map(|()| value)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn each_codec_reads_what_the_other_writes(theirs in values()) {
        let (bytes, mut again) = (serde_amqp::to_vec(&theirs).unwrap(), Vec::new());
        let ours = read(&bytes).unwrap();
        prop_assert_eq!(&to_theirs(ours), &theirs);
        write(ours, &mut again);
        prop_assert_eq!(serde_amqp::from_slice::<Theirs>(&again).unwrap(), theirs);
        prop_assert!((0..bytes.len()).all(|len| read(&bytes[..len]).is_err()));
    }
}

#[test]
fn a_value_or_a_frame_past_a_limit_is_refused() {
    let nested = |depth| {
        serde_amqp::to_vec(&(0..depth).fold(Theirs::Null, |inner, _| Theirs::List(vec![inner])))
            .unwrap()
    };
    assert!(read(&nested(DEPTH_MAX)).is_ok());
    assert_eq!(read(&nested(DEPTH_MAX + 1)), Err(Error::TooDeep));
    assert_eq!(read(&b"\0\x44".repeat(100_000)), Err(Error::TooDeep));
    let billions_of_nulls = b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40";
    assert_eq!(read(billions_of_nulls), Err(Error::BadCount));
    assert_eq!(
        Frame::decode(b"\0\0\x02\x01\x02\0\0\0", 512),
        Err(Error::FrameTooLarge { len: 513, max: 512 })
    );
}

#[test]
fn sections_that_are_out_of_order_can_be_sorted_but_none_may_come_twice() {
    let [annotations, properties, one, two]: [&[u8]; 4] = [
        b"\0\x53\x72\xc1\x01\0",
        b"\0\x53\x73\x45",
        b"\0\x53\x75\xa0\x011",
        b"\0\x53\x75\xa0\x012",
    ];
    let mixed = [one, properties, two, annotations].concat();
    assert_eq!(Sections::decode(&mixed), Err(Error::OutOfOrder));
    assert_eq!(Sections::sort(&mixed), Ok([annotations, properties, one, two].concat()));
    let twice = Sections::sort(&[properties, one, properties].concat()).unwrap();
    assert_eq!(Sections::decode(&twice), Err(Error::OutOfOrder));
}
