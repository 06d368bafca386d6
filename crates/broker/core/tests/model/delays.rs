//! A delayed exchange against a sorted set, in virtual time.

use std::collections::BTreeSet;

use arneb_amqp::{Properties, TableBuf, Value};
use arneb_core::ExchangeSpec;
use proptest::collection;
use proptest::prelude::*;

use crate::driver::{Driver, message};

#[derive(Clone, Debug)]
enum Step {
    Publish { delay_ms: u8 },
    Wait { ms: u8 },
    Spill,
    Checkpoint,
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        10 => (1..40_u8).prop_map(|delay_ms| Step::Publish { delay_ms }),
        3 => (0..10_u8).prop_map(|ms| Step::Wait { ms }),
        2 => Just(Step::Spill),
        1 => Just(Step::Checkpoint),
        1 => Just(Step::Crash),
    ]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn each_message_is_released_once_in_order_and_on_time(steps in collection::vec(step(), 0..150)) {
        let (mut driver, mut waiting) = (Driver::new(), BTreeSet::new());
        let arguments = TableBuf::from_iter([("x-delayed-type", "fanout".into())]);
        let spec = ExchangeSpec { name: "x".into(), kind: "x-delayed-message".into(), durable: true, arguments, ..Default::default() };
        driver.vhost.declare_exchange(spec).unwrap();
        driver.queue("q", &[]);
        driver.bind_queue("q", "x", "", TableBuf::default());

        for (number, step) in (0..).zip(steps) {
            driver.next_turn();
            match step {
                Step::Publish { delay_ms } => {
                    let headers = TableBuf::from_iter([("x-delay", Value::U8(delay_ms))]);
                    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
                    driver.send(message("x", "", properties, number));
                    waiting.insert((driver.now + u64::from(delay_ms), number));
                }
                Step::Wait { ms } => driver.now += u64::from(ms),
                Step::Spill => driver.spill(),
                Step::Checkpoint => driver.checkpoint(),
                Step::Crash => driver.crash(),
            }
            driver.settle_down();
            let due: Vec<_> = waiting.extract_if(..=(driver.now, u32::MAX), |_| true).map(|(_, number)| number).collect();
            prop_assert_eq!(driver.drain("q"), due);
            prop_assert_eq!(driver.vhost.exchange_info("x").unwrap().delayed_count, Some(waiting.len() as u64));
        }
        driver.assert_nothing_leaks();
    }
}
