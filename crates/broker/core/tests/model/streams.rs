use arneb_amqp::{Properties, TableBuf};
use arneb_core::Config;

use crate::driver::{Driver, message};

#[test]
fn a_reader_that_starts_inside_a_long_run_reads_little_of_what_lies_before() {
    const COUNT: u32 = 12_000;
    for is_shared in [false, true] {
        let mut driver = Driver::with(Config { run_bytes_max: 8 << 20, ..Driver::config() });
        for name in ["q", "other"].into_iter().take(1 + usize::from(is_shared)) {
            driver.queue(name, &[("x-queue-type", "stream".into())]);
            driver.bind_queue(name, "amq.fanout", "", TableBuf::default());
        }
        for number in 0..COUNT {
            let message = message("amq.fanout", "", Properties::default(), number);
            assert!(driver.vhost.publish(driver.channel, message, false).unwrap().is_ready());
        }
        driver.spill();
        driver.settle_down();

        for first in [0, 1, 1200, 1277, 1278, 6001, COUNT - 100] {
            let before = driver.disk.read_bytes;
            let expected = Vec::from_iter((first..first + 100).map(|it| (u64::from(it), it)));
            assert_eq!(driver.read_stream(first.into()), expected);
            let read_bytes = driver.disk.read_bytes - before;
            assert!(read_bytes < 320 << 10, "{read_bytes} bytes for a start at {first}");
        }
    }
}
