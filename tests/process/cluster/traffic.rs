//! A publisher that goes on through whatever node will have it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use arneb_amqp::Method;
use arneb_testing::{Client, Declare, Failure, Letter, Login};

use super::{AMQP_PORT, Cluster};
use crate::harness::{eventually, number_of, numbered};

const QUEUE: &str = "traffic";

pub(super) struct Traffic {
    ledger: Arc<Ledger>,
    publisher: JoinHandle<()>,
}

#[derive(Default)]
struct Ledger {
    confirmed: Mutex<BTreeSet<u64>>,
    must_stop: AtomicBool,
}

impl Traffic {
    /// Its queue is not durable, as oslo.messaging's are not
    pub(super) fn start(cluster: &Cluster) -> Self {
        cluster.client(cluster.leader()).must(Declare::default().queue(QUEUE));
        let addresses: Vec<_> = (1..=5).map(|host| cluster.address(host, AMQP_PORT)).collect();
        let ledger = Arc::<Ledger>::default();
        let (shared, mut next) = (ledger.clone(), 0);
        let publisher = thread::spawn(move || {
            for &address in addresses.iter().cycle().take_while(|_| !shared.must_stop.load(SeqCst))
            {
                _ = Client::connect_as(address, Login::default())
                    .and_then(|client| shared.publish(client, &mut next));
                thread::sleep(Duration::from_millis(5));
            }
        });
        let traffic = Self { ledger, publisher };
        traffic.wait_for_confirms();
        traffic
    }

    /// Until a publish is confirmed that was made after this call
    pub(super) fn wait_for_confirms(&self) {
        let count = || self.ledger.confirmed.lock().unwrap().len();
        let before = count();
        eventually("publishes are confirmed", || count() > before + Ledger::WINDOW as usize);
    }

    pub(super) fn assert_kept_by_each(self, cluster: &mut Cluster) {
        self.ledger.must_stop.store(true, SeqCst);
        self.publisher.join().unwrap();
        let confirmed = self.ledger.confirmed.lock().unwrap();
        for number in Vec::from_iter(cluster.members.keys().copied()) {
            let mut client = cluster.client_of_leader(number);
            let count = client.count(QUEUE).unwrap();
            client.consume(QUEUE, "all", &[]);
            let held: Vec<_> = (0..count).map(|_| number_of(&client.delivery().body)).collect();
            assert!(
                held.is_sorted_by(|a, b| a < b),
                "node {number} has them twice or out of order"
            );
            assert!(
                confirmed.iter().all(|it| held.binary_search(it).is_ok()),
                "node {number} has lost some"
            );
        }
    }
}

impl Ledger {
    const WINDOW: u64 = 20;

    fn publish(&self, mut client: Client, next: &mut u64) -> Result<(), Failure> {
        client.call(Method::ConfirmSelect { no_wait: false })?;
        let first = *next;
        while !self.must_stop.load(SeqCst) {
            let bodies: Vec<_> =
                (*next..*next + Self::WINDOW).map(|number| numbered(number, 500)).collect();
            let mut confirmed_below = *next;
            *next += Self::WINDOW;
            client.try_publish(bodies.iter().map(|body| Letter::to(QUEUE, body)))?;
            while confirmed_below < *next {
                let (tag, is_ack) = client.try_confirm()?;
                assert!(is_ack);
                self.confirmed.lock().unwrap().extend(confirmed_below..first + tag);
                confirmed_below = first + tag;
            }
            // Enough to be under way at any moment, and little enough to read back.
            thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}
