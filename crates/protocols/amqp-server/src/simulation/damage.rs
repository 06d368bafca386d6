//! Bad sectors, flipped bits, and what a crash undoes.

use arneb_amqp::Value;
use arneb_auth::{Edit, Permission};
use arneb_core::Counter;
use arneb_engine::simulation::{Simulated, check_data};
use arneb_engine::{Clock, DataReport, Error, Repairs};
use arneb_format::Change;
use arneb_store::{Disk, SimDisk};
use arneb_testing::Letter;

use super::{SIZES, Sim, config};

fn check(disk: &SimDisk, salvage: bool) -> DataReport {
    check_data(disk, SIZES, Repairs { salvage, detach: false }).unwrap()
}

#[test]
fn a_flipped_bit_in_the_last_sync_is_reported_at_once_and_stops_the_start_after_a_lull() {
    for lull_ms in [0, 100] {
        let sim = Sim::new(1);
        let mut client = sim.client();
        client.queue("q", &[]);
        client.select_confirms();
        sim.wait();
        assert!(client.publish_confirmed(Letter::to("q", "confirmed")));
        sim.pass_time(lull_ms);
        sim.machinery.borrow_mut().0.step_journal().unwrap();
        let disk = sim.disk.cut_power();
        for name in disk.list().unwrap() {
            disk.alter(&name, |bytes| {
                bytes.windows(9).position(|it| it == b"confirmed").inspect(|&at| bytes[at] ^= 1);
            });
        }

        let report = check(&disk, false);
        assert_eq!(report.dropped_end.is_some(), lull_ms == 0);
        assert_eq!(report.damaged_files.len(), usize::from(lull_ms > 0));
        let opened = Simulated::open(&disk, SIZES, config(), Clock::system());
        assert_eq!(matches!(opened, Err(Error::Damaged(_))), lull_ms > 0);
    }
}

#[test]
fn an_unreadable_sector_in_a_backlog_costs_its_messages_and_blocks_nobody() {
    let sim = Sim::new(1);
    let mut client = sim.client();
    client.queue("q", &[]);
    client.select_confirms();
    (0..100)
        .for_each(|number| _ = client.publish_confirmed(Letter::to("q", &format!("{number:300}"))));
    sim.wait();
    let segments = sim.disk.list().unwrap().into_iter().filter(|it| it.starts_with("segment"));
    sim.disk.spoil(&segments.collect::<Vec<_>>()[3], 100);
    let copy = sim.disk.cut_power();

    let count = client.drain_texts("q").len() as u64;
    sim.wait();
    assert!((90..100).contains(&count) && !sim.engine.status().alarms.disk);
    assert!(client.publish_confirmed(Letter::to("q", "afterwards")));
    let vhost = sim.engine.vhost("/").unwrap();
    assert_eq!(vhost.totals().counters[Counter::Damaged], 100 - count);

    assert_eq!(check(&copy, true).damaged_queues[0].lost_count, 100 - count);
    assert!(check(&copy, false).is_whole());
    assert_eq!(Sim::boot(copy, 0).client().drain_texts("q").len() as u64, count);
}

#[test]
fn dead_letters_and_delayed_messages_that_a_crash_repeats_are_marked_as_redelivered() {
    let sim = Sim::new(1);
    let mut client = sim.client();
    let dies = |to: &'static str, ttl_ms| {
        let exchange = ("x-dead-letter-exchange", "".into());
        [exchange, ("x-dead-letter-routing-key", to.into()), ("x-message-ttl", Value::I32(ttl_ms))]
    };
    client.queue("out", &[]);
    client.queue("direct", &dies("out", 60_000));
    client.queue("first", &dies("second", 60_000));
    client.queue("second", &dies("out", 0));
    client.exchange("later", "x-delayed-message", &[("x-delayed-type", "fanout".into())]);
    client.bind("out", "later", "");
    let delay = [("x-delay", Value::I32(60_000))];
    let publish_all = |client: &mut arneb_testing::Client<_>| {
        client.select_confirms();
        client.publish_confirmed(Letter::to("", "m").via("later").with_headers(&delay));
        for queue in ["direct", "first"] {
            client.publish_confirmed(Letter::to(queue, "m"));
        }
    };
    publish_all(&mut client);

    let sim = sim.cut_power_and_restart();
    let mut client = sim.client();
    let flags = |client: &mut arneb_testing::Client<_>| {
        sim.pass_time(60_000);
        sim.wait();
        Vec::from_iter(client.drain("out").iter().map(|reply| reply.is_redelivered()))
    };
    assert_eq!(flags(&mut client), [true; 3]);
    publish_all(&mut client);
    assert_eq!(flags(&mut client), [false; 3], "these were published after the crash");
}

#[test]
fn a_record_that_does_not_fit_is_reported_until_a_salvage_drops_it() {
    let sim = Sim::new(1);
    sim.wait();
    let directory = sim.engine.directory();
    let mut permission = Permission::clone(directory.permissions().next().unwrap());
    permission.user = "nobody".into();
    let edits = vec![Edit::PutPermission(permission.into())];
    sim.machinery.borrow().0.forge(Change::Directory(edits));
    sim.machinery.borrow_mut().0.step_journal().unwrap();

    let disk = sim.disk.cut_power();
    let expected = ["a record is passed over: no such user: nobody"];
    assert_eq!(check(&disk, true).misfit_records, expected);
    assert!(check(&disk, false).is_whole());
}
