use std::fs;

use arneb_testing::Letter;

use crate::harness::{Broker, Process, add_arguments, arneb, number_of, numbered};

/// Flips a bit inside message `number`, in the first file with that prefix that holds it
fn damage(broker: &Broker, prefix: &str, number: u64) {
    let mark = numbered(number, 17);
    for path in broker.files(prefix) {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = bytes.windows(mark.len()).position(|window| window == mark) {
            bytes[at + 20] ^= 1;
            return fs::write(path, bytes).unwrap();
        }
    }
    panic!("message {number} is in no {prefix} file");
}

/// Whether it succeeded, and what it printed
fn check_data(broker: &Broker, flags: &[&str]) -> (bool, String) {
    let output = arneb().arg("check-data").arg(broker.data_dir()).args(flags).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// A broker with a queue of confirmed messages, each in a journal entry of its own
fn broker_with(count: u64, len: usize) -> Broker {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    client.select_confirms();
    (0..count).for_each(|number| {
        assert!(client.publish_confirmed(Letter::to("q", &numbered(number, len))))
    });
    broker
}

fn assert_all_but(broker: &mut Broker, count: u64, lost: u64) {
    let numbers: Vec<_> =
        broker.start_again().drain("q").iter().map(|it| number_of(&it.body)).collect();
    assert_eq!(numbers, (0..count).filter(|&number| number != lost).collect::<Vec<_>>());
}

#[test]
fn whole_data_is_reported_as_whole_and_a_running_broker_is_left_alone() {
    let mut broker = broker_with(3, 100);
    assert!(check_data(&broker, &["--salvage"]).1.contains("another broker is using"));
    broker.kill();
    assert_eq!(
        check_data(&broker, &[]),
        (true, "Nothing is damaged: 1 queues with 3 messages.\n".into())
    );
}

#[test]
fn a_damaged_journal_or_checkpoint_stops_the_start_until_it_is_salvaged() {
    for file in ["journal", "manifest"] {
        let mut broker = broker_with(5, 100);
        // Only a clean stop is sure to leave a checkpoint, and that makes the journal needless.
        if file == "journal" {
            broker.kill()
        } else {
            broker.stop()
        }
        let manifest = fs::read(&broker.files("manifest")[0]).unwrap();
        let is_in_checkpoint = manifest.windows(17).any(|it| it == numbered(2, 17));
        let holder = if is_in_checkpoint { "manifest" } else { file };
        damage(&broker, holder, 2);

        let refusal = broker.refusal_to_start();
        assert!(
            refusal.contains(holder)
                && refusal.contains("is damaged")
                && refusal.contains("check-data"),
            "{refusal}"
        );
        let (is_whole, report) = check_data(&broker, &[]);
        assert!(!is_whole && report.contains("Readable: 1 queues with 4 messages"), "{report}");
        let (is_done, report) = check_data(&broker, &["--salvage"]);
        assert!(
            is_done
                && report.contains("is damaged")
                && report.contains("Salvaged: 1 queues with 4 messages"),
            "{report}"
        );
        assert!(check_data(&broker, &[]).0);
        assert_all_but(&mut broker, 5, 2);
    }
}

#[test]
fn altered_bytes_in_a_backlog_are_never_delivered() {
    let mut broker = broker_with(100, 20_000);
    broker.stop();
    damage(&broker, "segment", 40);
    assert_all_but(&mut broker, 100, 40);
    assert!(broker.process.wait_for_log("is damaged").contains("segment-"));
}

#[test]
fn a_salvage_says_which_queue_lost_how_much() {
    let mut broker = broker_with(100, 20_000);
    broker.stop();
    damage(&broker, "segment", 40);
    let report: serde_json::Value =
        serde_json::from_str(&check_data(&broker, &["--salvage", "--json"]).1).unwrap();
    let loss = &report["damaged_queues"][0];
    assert_eq!(
        (&loss["queue"], &loss["lost_count"], &report["message_count"]),
        (&"q".into(), &1.into(), &99.into())
    );

    assert!(check_data(&broker, &[]).0);
    assert_all_but(&mut broker, 100, 40);
}

#[test]
fn a_start_names_what_it_drops_of_the_journals_end() {
    let mut broker = broker_with(5, 100);
    broker.kill();
    damage(&broker, "journal", 4);
    fs::remove_file(&broker.files("seal")[0]).unwrap();

    let (is_whole, report) = check_data(&broker, &[]);
    assert!(!is_whole && report.contains("and any after it are dropped"), "{report}");
    let process = Process::spawn(add_arguments(&mut arneb(), &broker.data_dir()));
    assert!(process.wait_for_log("are dropped").contains("journal-"));
    drop(process);
    assert_all_but(&mut broker, 5, 4);
}
