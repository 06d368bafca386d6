//! What a server takes on, and what becomes of it when the server is busy, stops or dies.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::support::{HOUR, SECOND, World, jobs};

#[tokio::test(start_paused = true)]
async fn a_crash_loses_no_cast_and_the_next_server_sees_which_are_redelivered() {
    let mut world = World::in_memory();
    let server = world.serve("a", 8).await;
    for job in 0..200 {
        world.cast(job, SECOND).await;
    }
    assert_eq!(jobs(&world.started.after(SECOND / 2).await), Vec::from_iter(0..8));
    drop(server);

    let _server = world.serve("a", 8).await;
    let started = world.started.after(HOUR).await;
    assert_eq!(jobs(&started), Vec::from_iter(0..200));
    assert!(started.iter().all(|it| it.redelivered == (it.job < 8)));
}

#[tokio::test(start_paused = true)]
async fn a_crash_repeats_neither_a_call_nor_an_at_most_once_cast() {
    let mut world = World::in_memory();
    let server = world.server("a").concurrency(2).at_most_once().start().await.unwrap();
    world.cast(0, HOUR).await;
    world.shop.work(&world.context, 1, HOUR).await.unwrap_err();
    world.cast(2, SECOND).await;
    assert_eq!(jobs(&world.started.after(SECOND).await), [0, 1]);
    drop(server);

    let _server = world.serve("a", 2).await;
    assert_eq!(jobs(&world.started.after(HOUR).await), [2]);
}

#[tokio::test(start_paused = true)]
async fn a_cast_that_runs_for_hours_is_acknowledged_before_the_consumer_timeout() {
    let mut world = World::in_memory();
    let server = world.serve("a", 1).await;
    world.cast(0, 5 * HOUR).await;
    assert_eq!(jobs(&world.started.after(HOUR / 4).await), [0]);
    // Closing the channel is what the broker's consumer timeout would do.
    drop(server);
    let _server = world.serve("a", 1).await;
    assert_eq!(world.started.after(HOUR).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_caller_has_given_up_is_not_started() {
    let mut world = World::in_memory();
    let _server = world.serve("a", 1).await;
    let call = |job| {
        let (shop, context) = (world.shop.with_timeout(5 * SECOND / 2), world.context.clone());
        async move { shop.work(&context, job, SECOND).await }
    };
    let outcomes = (0..10).map(call).collect::<JoinSet<_>>().join_all().await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 2);
    assert_eq!(
        world.started.after(HOUR).await.len(),
        3,
        "the third starts in time, and ends too late"
    );
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_leaves_work_to_an_idle_one_and_later_takes_its_share_again() {
    let world = World::in_memory();
    let _servers = [world.serve("busy", 1).await, world.serve("idle", 1).await];
    world.shop.with_server("busy").start_work(&world.context, 0, HOUR).await.unwrap();
    let two_calls = async || {
        let call = async || world.shop.work(&world.context, 1, SECOND).await.unwrap();
        let mut servers = [call().await, call().await];
        servers.sort();
        servers
    };
    assert_eq!(two_calls().await, ["idle", "idle"]);
    sleep(HOUR).await;
    assert_eq!(two_calls().await, ["busy", "idle"]);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_in_one_queue_starves_neither_of_the_others() {
    let mut world = World::in_memory();
    let _server = world.serve("a", 1).await;
    for job in 0..100 {
        world.cast(job, SECOND).await;
    }
    world.shop.with_server("a").start_work(&world.context, 100, SECOND).await.unwrap();
    world.shop.with_fanout().start_work(&world.context, 101, SECOND).await.unwrap();
    let early = jobs(&world.started.after(6 * SECOND).await);
    assert!(early.contains(&100) && early.contains(&101), "{early:?}");
}

#[tokio::test(start_paused = true)]
async fn a_stop_finishes_running_work_and_leaves_the_rest_queued() {
    let mut world = World::in_memory();
    let server = world.serve("a", 1).await;
    let stop = async {
        sleep(SECOND).await;
        world.cast(1, SECOND).await;
        server.stop().await;
        Instant::now()
    };
    let began = Instant::now();
    let (answer, stopped) = tokio::join!(world.shop.work(&world.context, 0, 30 * SECOND), stop);
    assert_eq!((answer.unwrap().as_str(), (stopped - began).as_secs()), ("a", 30));
    assert_eq!(jobs(&world.started.take()), [0]);

    let _server = world.serve("b", 1).await;
    assert_eq!(jobs(&world.started.after(HOUR).await), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_cast_that_outlasts_the_stop_timeout_goes_back_to_its_queue() {
    let mut world = World::in_memory();
    let server = world.server("a").stop_timeout(5 * SECOND).start().await.unwrap();
    world.cast(0, HOUR).await;
    world.started.next().await;
    let began = Instant::now();
    server.stop().await;
    assert_eq!(began.elapsed().as_secs(), 5);

    let _server = world.serve("b", 1).await;
    assert!(world.started.next().await.redelivered);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Each request has a kind (three of casts, two of calls), a pause before it and a duration, in milliseconds
    #[test]
    fn any_mix_of_requests_runs_once_each_and_within_the_concurrency(
        concurrency in 1..5_u16,
        requests in prop::collection::vec((0..5, 0..40_u64, 1..300_u64), 1..40),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
        let mut runs = runtime.block_on(run_all(concurrency, &requests));
        for (_, start) in &runs {
            let is_running = |(job, from): &&(u32, Instant)| {
                (*from..*from + Duration::from_millis(requests[*job as usize].2)).contains(start)
            };
            prop_assert!(runs.iter().filter(is_running).count() <= concurrency.into());
        }
        runs.sort();
        prop_assert!(runs.iter().map(|(job, _)| *job).eq(0..requests.len() as u32));
    }
}

/// Returns each job that started, and when
async fn run_all(concurrency: u16, requests: &[(i32, u64, u64)]) -> Vec<(u32, Instant)> {
    let mut world = World::in_memory();
    let _server = world.serve("a", concurrency).await;
    let (mut senders, mut delay) = (JoinSet::new(), Duration::ZERO);
    for (job, &(kind, pause, time)) in (0..).zip(requests) {
        let shop = [world.shop.clone(), world.shop.with_server("a"), world.shop.with_fanout()]
            [kind as usize % 3]
            .clone();
        let (context, time) = (world.context.clone(), Duration::from_millis(time));
        delay += Duration::from_millis(pause);
        senders.spawn(async move {
            sleep(delay).await;
            match kind {
                0..3 => shop.start_work(&context, job, time).await.unwrap(),
                _ => drop(shop.work(&context, job, time).await.unwrap()),
            }
        });
    }
    let mut runs = Vec::new();
    while let Ok(started) = tokio::time::timeout(60 * SECOND, world.started.next()).await {
        runs.push((started.job, Instant::now()));
    }
    senders.join_all().await;
    runs
}
