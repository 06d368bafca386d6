//! A commit is all or nothing, wherever a crash or a close cuts it.

use arneb_amqp::Value;
use arneb_core::Outcome;

use crate::driver::{Driver, message};
use crate::turns::persistent;

const COUNT: u32 = 30;

/// Its transaction rejects all of `from` into `dead`, and publishes as many to `to`
fn about_to_commit(work_per_turn: usize, is_spilled: bool) -> Driver {
    let mut driver = Driver::with_turns_of(work_per_turn);
    let outlet: [(_, Value<'_>); 2] =
        [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())];
    driver.queue("from", &outlet);
    ["to", "dead"].into_iter().for_each(|name| driver.queue(name, &[]));
    (0..COUNT).for_each(|number| _ = driver.send(message("", "from", persistent(), number)));
    if is_spilled {
        driver.spill();
        driver.checkpoint();
    }
    driver.vhost.select_transactions(driver.channel);
    for number in 0..COUNT {
        let tag = driver.get("from", false).unwrap().tag;
        driver.settle(tag, false, Outcome::Reject);
        driver.send(message("", "to", persistent(), number));
    }
    driver.next_turn();
    driver
}

/// Says whether the commit took effect
fn assert_all_or_nothing(mut driver: Driver) -> bool {
    driver.settle_down();
    driver.crash();
    driver.settle_down();
    let (all, contents) =
        (Vec::from_iter(0..COUNT), ["from", "dead", "to"].map(|it| driver.drain(it)));
    let is_committed = contents[0].is_empty();
    let expected = if is_committed { [vec![], all.clone(), all] } else { [all, vec![], vec![]] };
    assert_eq!(contents, expected);
    driver.assert_nothing_leaks();
    is_committed
}

/// Calls `cut` after each number of turns that the commit takes, on a new driver each time
fn cut_after_each_turn(cut: impl Fn(&mut Driver)) {
    for (work_per_turn, is_spilled) in [(1, true), (7, false), (7, true), (70, true)] {
        let mut outcomes = Vec::new();
        for turn_count in 0.. {
            let mut driver = about_to_commit(work_per_turn, is_spilled);
            let is_complete = (0..turn_count).any(|_| {
                driver.next_turn();
                driver.vhost.commit(driver.channel).is_ready()
            });
            cut(&mut driver);
            outcomes.push(assert_all_or_nothing(driver));
            if is_complete {
                break;
            }
        }
        assert!(
            outcomes.is_sorted() && !outcomes[0] && outcomes[outcomes.len() - 2],
            "{outcomes:?}"
        );
    }
}

#[test]
fn a_crash_between_two_turns_of_a_commit_leaves_all_of_it_or_none() {
    cut_after_each_turn(Driver::crash);
}

#[test]
fn a_checkpoint_between_two_turns_of_a_commit_holds_the_rest_of_it() {
    cut_after_each_turn(|driver| {
        driver.checkpoint();
        driver.crash();
    });
}

#[test]
fn a_second_crash_while_a_commit_is_completed_does_no_harm() {
    cut_after_each_turn(|driver| {
        driver.crash();
        driver.next_turn();
        driver.vhost.handle_timeout();
        driver.checkpoint();
        driver.crash();
    });
}

#[test]
fn a_connection_that_ends_in_a_commit_leaves_all_of_it_or_none() {
    cut_after_each_turn(|driver| driver.vhost.disconnect(driver.connection));
}
