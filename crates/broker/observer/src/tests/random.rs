//! The same seeded history is played to an observer that sees all and to one that has gaps.

use arneb_core::Outcome;
use fastrand::Rng;
use serde_json::json;

use super::{Client, Cloud};
use crate::Verdict;

const STEPS: usize = 60;

struct History {
    cloud: Cloud,
    server: Client,
    rng: Rng,
    call_count: usize,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut cloud = Cloud::new();
        let server = cloud.serve("compute");
        cloud.bound_queue("nova", "idle", "idle");
        Self { cloud, server, rng: Rng::with_seed(seed), call_count: 0 }
    }

    fn step(&mut self, is_behind: bool) {
        let Self { cloud, server, rng, call_count } = self;
        cloud.is_behind = is_behind;
        // A server can answer only what it was sent, which is two calls in every four.
        let recent = (call_count.saturating_sub(rng.usize(1..5)) & !2).to_string();
        match rng.u8(..23) {
            0..5 => {
                let key = ["compute", "compute.host", "idle", "nowhere"][*call_count % 4];
                cloud.call_with(
                    key,
                    &call_count.to_string(),
                    json!({"_timeout": rng.bool().then_some(30)}),
                );
                *call_count += 1;
            }
            5..8 => cloud.ack(*server),
            8..12 => {
                cloud.ack(*server);
                cloud.reply_with(*server, &recent, None, rng.u8(..4) > 0);
            }
            12 => assert_eq!(
                cloud.vhost.settle(server.channel, 0, true, Outcome::Requeue),
                std::task::Poll::Ready(Ok(()))
            ),
            13 => {
                cloud.disconnect(*server);
                *server = cloud.serve("compute");
            }
            14 => _ = cloud.vhost.delete_queue(None, "reply_api", false, false),
            15..18 => cloud.ack(cloud.api_reader),
            18..20 => {
                cloud.disconnect(cloud.api_reader);
                cloud.api_reader = cloud.connect("nova-api", rng.u32(1..=2));
                cloud.queue("reply_api");
                cloud.consume(cloud.api_reader, "reply_api");
            }
            _ => cloud.wait(rng.u64(..50_000)),
        }
        cloud.observe();
        cloud.wait(1);
    }
}

#[test]
fn a_gap_makes_a_verdict_unknown_and_never_wrong() {
    let mut survivors = Vec::new();
    for seed in 0..150 {
        let (mut whole, mut gapped) = (History::new(seed), History::new(seed));
        let mut gaps = Rng::with_seed(!seed);
        for step in 0..STEPS {
            whole.step(false);
            gapped.step(gaps.u8(..12) == 0);
            for id in (0..whole.call_count).filter(|_| step % 6 == 5).map(|id| id.to_string()) {
                let (truth, told) = (whole.cloud.why(&id).verdict, gapped.cloud.why(&id).verdict);
                assert_ne!(truth, Verdict::Unknown);
                assert!(
                    [truth, Verdict::Unknown].contains(&told),
                    "seed {seed}, call {id}: {told} for {truth}"
                );
                survivors.extend((!survivors.contains(&told)).then_some(told));
            }
        }
        for cloud in [&mut whole.cloud, &mut gapped.cloud] {
            cloud.wait_out_the_timeout();
            assert_eq!(cloud.observe().methods.totals.open, 0, "seed {seed}");
        }
        let ids = (0..whole.call_count).map(|id| id.to_string());
        let failed =
            ids.filter(|id| whole.cloud.why(id).verdict != Verdict::Answered).count() as u64;
        assert_eq!(whole.cloud.tracker.methods.totals.timeouts, failed, "seed {seed}");
        assert!(gapped.cloud.tracker.methods.totals.timeouts <= failed, "seed {seed}");
    }
    assert_eq!(survivors.len(), 11, "every verdict came up: {survivors:?}");
}
