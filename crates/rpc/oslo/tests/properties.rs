//! Whatever is written is read back, and nothing that arrives causes a panic.

use arneb_oslo::{Args, Caller, Context, Notification, Reply, Request, envelope};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        r#"(NaN|-Infinity|["\\\n]|\PC){0,6}"#.prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((r"\PC{0,4}", inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn body(value: &Value) -> Vec<u8> {
    let context = Context::empty().with("extra", value.clone());
    envelope::seal(
        &Request::new(context, "m", Args::new(&json!({"value": value})).unwrap()).encode(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_value_survives_as_an_argument_and_in_the_context(value in value()) {
        let request = Request::decode(&envelope::open(&body(&value))?)?;
        prop_assert_eq!(request.context.get("extra"), Some(&value));
        prop_assert_eq!(request.args.keywords()?.take::<Value>("value")?, value);
    }

    #[test]
    fn an_envelope_is_written_and_read_as_serde_json_would(
        text in r#"["aé]{0,600}|["\\\na]{0,8}|(\\"|\\\\|a){0,400}|(a{0,150}(\\"|\\\\|\\n|\\|"|\n)){0,4}"#,
    ) {
        let body = |quoted: &str| format!(r#"{{"oslo.version": "2.0", "oslo.message": {quoted}}}"#);
        prop_assert_eq!(envelope::seal(&text), body(&json!(text).to_string()).into_bytes());
        let quoted = format!("\"{text}\"");
        let opened = envelope::open(body(&quoted).as_bytes()).ok().map(String::from);
        prop_assert_eq!(opened, serde_json::from_str(&quoted).ok());
    }

    #[test]
    fn a_bare_nan_changes_no_value_beside_it(value in value()) {
        let request = Request::decode(&format!(r#"{{"method": "m", "args": {{"a": {value}, "b": NaN}}}}"#))?;
        prop_assert_eq!(request.args.parse::<Value>()?, json!({"a": value, "b": "NaN"}));
    }

    #[test]
    fn a_damaged_request_is_never_taken_for_something_else(
        value in value(),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut body = body(&value);
        for (index, byte) in damage {
            *index.get_mut(&mut body) = byte;
        }
        if let Ok(payload) = envelope::open(&body) {
            prop_assert!(Request::decode(&payload).ok().is_none_or(|cast| cast.caller.is_none()));
            prop_assert!(Caller::salvage(&payload).is_none());
            prop_assert!(Reply::decode(&payload).is_err());
            prop_assert!(Notification::decode(&payload).is_err());
        }
    }
}
