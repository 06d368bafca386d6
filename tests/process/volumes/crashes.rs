//! Parts that are killed, and messages that are lost.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{fs, thread};

use fastrand::Rng;
use serde_json::{Value, json};

use super::attaching::{INSTANCE, attach};
use super::client::{Api, NO_BODY, action, items, text};
use super::cloud::{Cloud, NODE, SCHEDULER, new_folder};
use crate::harness::eventually;

/// Begins each kind of operation while a part is dead
fn operations_outlast_the_death_of(part: usize) {
    let mut cloud = Cloud::apart(&[("BACKEND", "a=100")]);
    let api = cloud.api.clone();
    let [deleted, extended, copied, reverted] = [(); 4].map(|()| api.create(json!({"size": 1})));
    let [dropped, kept] = [&extended, &reverted].map(|id| api.take_snapshot(id));

    cloud.parts[part].kill();
    let created = api.begin_create(json!({"size": 1}));
    let clone = api.begin_create(json!({"source_volid": copied}));
    let snapshot = api.begin_snapshot(&copied);
    api.must(202, &format!("DELETE /volumes/{deleted}"), NO_BODY);
    api.must(202, &format!("DELETE /snapshots/{dropped}"), NO_BODY);
    api.must(202, &action(&extended), json!({"os-extend": {"new_size": 2}}));
    api.must(202, &action(&reverted), json!({"revert": {"snapshot_id": kept}}));
    if part == NODE {
        fs::write(cloud.backend_folder("a").join(format!("volume-{clone}.partial")), "cut")
            .unwrap();
    }
    cloud.parts[part].start_again();

    cloud.assert_in_order();
    let ids = |collection| {
        let records = api.all(collection);
        assert!(records.iter().all(|it| it["status"] == "available"), "{records:?}");
        Vec::from_iter(records.iter().map(|it| text(&it["id"])))
    };
    assert_eq!(ids("volumes"), [&*clone, &created, &reverted, &copied, &extended]);
    assert_eq!(ids("snapshots"), [snapshot, kept]);
    assert_eq!(api.volume(&extended)["size"], 2);
}

#[test]
fn operations_outlast_the_death_of_the_node() {
    operations_outlast_the_death_of(NODE);
}

#[test]
fn operations_outlast_the_death_of_the_scheduler() {
    operations_outlast_the_death_of(SCHEDULER);
}

#[test]
fn create_whose_cast_is_lost_is_taken_up() {
    let cloud = Cloud::start();
    let mut thieves = ["cinder-scheduler", "cinder-volume.arneb@a"].map(|queue| {
        let mut thief = cloud.amqp();
        thief.consume(queue, "thief", &[]);
        thief
    });
    // Consumers take turns, so each thief gets some of these.
    let ids = [(); 6].map(|()| cloud.api.begin_create(json!({"size": 1})));
    for thief in &mut thieves {
        let stolen = thief.delivery();
        assert!(ids.iter().any(|id| stolen.text().contains(id)));
        thief.ack(stolen.tag());
    }
    for id in ids {
        assert_eq!(cloud.api.volume(&id)["status"], "available");
    }
    cloud.assert_in_order();
}

#[test]
fn work_goes_on_while_the_broker_is_dead() {
    let mut cloud = Cloud::on_own_broker(&[("BACKEND", "a=10")]);
    let doomed = cloud.api.create(json!({"size": 1}));
    cloud.broker.as_mut().unwrap().kill();
    cloud.api.must(202, &format!("DELETE /volumes/{doomed}"), NO_BODY);
    let id = cloud.api.create(json!({"size": 1}));
    let attachment = attach(&cloud.api, &id, INSTANCE);
    cloud.api.must(200, &format!("DELETE /attachments/{attachment}"), NO_BODY);
    cloud.assert_in_order();
}

#[test]
fn reset_cancels_an_operation_for_good() {
    let mut cloud = Cloud::apart(&[("BACKEND", "a=10")]);
    let api = cloud.api.clone();
    let [spared, marked] = [(); 2].map(|()| api.create(json!({"size": 1})));
    let reset =
        |id, status| api.must(202, &action(id), json!({"os-reset_status": {"status": status}}));

    cloud.parts[NODE].kill();
    api.must(202, &format!("DELETE /volumes/{spared}"), NO_BODY);
    reset(&spared, "available");
    reset(&marked, "deleting");
    cloud.parts[NODE].start_again();
    // Its message is behind the delete's.
    api.create(json!({"size": 1}));

    assert_eq!(api.get(&format!("/volumes/{marked}"))["volume"]["status"], "deleting");
    reset(&marked, "available");
    assert_eq!(api.all("volumes").len(), 3);
    cloud.assert_in_order();
}

/// Returns whether the request was accepted, or `None` if the API is dead
fn ask_for_anything(api: &Api, rng: &mut Rng) -> Option<bool> {
    let mut any = |collection| {
        let (_, list) = api.try_send(&format!("GET /{collection}/detail"), NO_BODY).ok()?;
        Some(rng.choice(items(&list[collection])).unwrap_or(json!({"id": "absent", "size": 1})))
    };
    let (volume, snapshot): (Value, Value) = (any("volumes")?, any("snapshots")?);
    let (volume_id, snapshot_id) = (text(&volume["id"]), text(&snapshot["id"]));
    let (line, body) = match rng.u8(..10) {
        0 | 1 => ("POST /volumes".into(), json!({"volume": {"size": 1}})),
        2 => ("POST /volumes".into(), json!({"volume": {"source_volid": volume_id}})),
        3 => ("POST /volumes".into(), json!({"volume": {"snapshot_id": snapshot_id}})),
        4 => ("POST /snapshots".into(), json!({"snapshot": {"volume_id": volume_id}})),
        5 => (action(&volume_id), json!({"os-extend": {"new_size": volume["size"].as_u64()? + 1}})),
        6 => {
            let owner = snapshot["volume_id"].as_str().unwrap_or("absent");
            (action(owner), json!({"revert": {"snapshot_id": snapshot_id}}))
        }
        7 => (format!("DELETE /snapshots/{snapshot_id}"), NO_BODY),
        _ => (format!("DELETE /volumes/{volume_id}?cascade=true"), NO_BODY),
    };
    let (status, reply) = api.try_send(&line, body).ok()?;
    assert!(status < 500, "{line} got {reply}");
    Some(status == 202)
}

/// Ends the clients even if the test fails
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn kill_under_load(mut cloud: Cloud) {
    const KILL_COUNT: usize = 9;
    let (api, mut rng) = (cloud.api.clone(), Rng::with_seed(1));
    api.lift_quota();
    let (accepted, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        let _stop = Stop(&is_over);
        for mut rng in [(); 3].map(|()| rng.fork()) {
            let (api, accepted, is_over) = (&api, &accepted, &is_over);
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    let mut answer = None;
                    eventually("the API is back", || {
                        answer = ask_for_anything(api, &mut rng);
                        answer.is_some()
                    });
                    accepted.fetch_add(usize::from(answer == Some(true)), Ordering::Relaxed);
                }
            });
        }
        for part in (0..cloud.parts.len()).cycle().take(KILL_COUNT) {
            let goal = accepted.load(Ordering::Relaxed) + rng.usize(3..12);
            eventually("more is accepted", || accepted.load(Ordering::Relaxed) >= goal);
            cloud.parts[part].kill();
            cloud.parts[part].start_again();
        }
    });
    cloud.assert_in_order();
    for record in [api.all("volumes"), api.all("snapshots")].concat() {
        assert_eq!(record["status"], "available");
    }
}

#[test]
fn files_match_the_list_after_kills_of_each_part_under_load() {
    kill_under_load(Cloud::apart(&[("BACKEND", "a=100000,b=100000")]));
}

#[test]
fn files_match_the_list_after_kills_of_arneb_up_under_load() {
    kill_under_load(Cloud::up_in(new_folder(), &[("BACKEND", "a=100000")]));
}
