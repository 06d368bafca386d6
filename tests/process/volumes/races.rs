//! Requests that compete.

use std::sync::Barrier;
use std::thread;

use serde_json::{Value, json};

use super::client::{Api, NO_BODY, action, assert_says};
use super::cloud::Cloud;

/// Sends the requests at one moment, and returns their statuses
fn race(requests: Vec<(&Api, String, Value)>) -> Vec<u16> {
    let start = &Barrier::new(requests.len());
    thread::scope(|scope| {
        let send = |(api, line, body): (&Api, String, Value)| {
            let api = api.clone();
            scope.spawn(move || {
                start.wait();
                api.send(&line, body).0
            })
        };
        let threads = Vec::from_iter(requests.into_iter().map(send));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn creates(apis: &[Api], count: usize) -> Vec<(&Api, String, Value)> {
    let create = |api| (api, "POST /volumes".into(), json!({"volume": {"size": 1}}));
    apis.iter().cycle().take(count).map(create).collect()
}

#[test]
fn two_schedulers_fill_the_pools_exactly() {
    let mut cloud = Cloud::apart(&[("BACKEND", "a=12,b=8")]);
    cloud.add("scheduler", &[("HOST", "second")]);
    let apis = [cloud.api.clone(), cloud.add("api", &[]).api()];
    cloud.api.lift_quota();

    assert_eq!(race(creates(&apis, 32)), [202; 32]);
    cloud.assert_in_order();
    let volumes = cloud.api.all("volumes");
    assert_eq!(volumes.iter().filter(|it| it["status"] == "available").count(), 20);
}

#[test]
fn two_apis_grant_exactly_the_quota() {
    let mut cloud = Cloud::apart(&[("BACKEND", "a=100")]);
    let apis = [cloud.api.clone(), cloud.add("api", &[]).api()];

    let mut statuses = race(creates(&apis, 24));
    statuses.sort_unstable();
    assert_eq!(statuses, [&[202; 10][..], &[413; 14]].concat());
    cloud.assert_in_order();

    cloud.api.set_quota(json!({"gigabytes": 13}));
    let extend = |volume: &Value| {
        let line = action(volume["id"].as_str().unwrap());
        (&apis[0], line, json!({"os-extend": {"new_size": 2}}))
    };
    let statuses = race(cloud.api.all("volumes").iter().map(extend).collect());
    assert_eq!(statuses.iter().filter(|&&status| status == 202).count(), 3);
    cloud.assert_in_order();
    let refusal = cloud.api.refusal(413, "POST /volumes", json!({"volume": {"size": 1}}));
    assert_says(&refusal, "quota is 10 and 10 has been consumed");
}

#[test]
fn delete_attach_and_extend_never_undo_each_other() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    api.lift_quota();
    for round in 0..18 {
        let id = api.create(json!({"size": 1}));
        let attachment = json!({"attachment": {"volume_uuid": id, "connector": {"host": "c1"}}});
        let mut requests = vec![
            (api, format!("DELETE /volumes/{id}"), NO_BODY),
            (api, "POST /attachments".into(), attachment),
            (api, action(&id), json!({"os-extend": {"new_size": 2}})),
        ];
        requests.rotate_left(round % 3);
        let mut statuses = race(requests);
        statuses.rotate_right(round % 3);

        let volume = api.volume(&id);
        let outcome = (&statuses[..], volume["status"].as_str(), volume["size"].as_u64());
        // An extension may be over before the next request is looked at.
        assert!(
            matches!(
                outcome,
                ([202, 400 | 404, 202 | 400 | 404], None, None)
                    | ([400, 200, 400], Some("attaching"), Some(1))
                    | ([400, 200, 202], Some("attaching"), Some(2))
                    | ([400, 400, 202], Some("available"), Some(2))
            ),
            "{outcome:?}"
        );
    }
    cloud.assert_in_order();
}

#[test]
fn create_that_comes_before_any_scheduler_or_node_succeeds() {
    let mut cloud = Cloud::api_alone(&[]);
    let id = cloud.api.begin_create(json!({"size": 1}));
    cloud.add("scheduler", &[]);
    cloud.add("node", &[("BACKEND", "a=10")]);
    assert_eq!(cloud.api.volume(&id)["status"], "available");
    cloud.assert_in_order();
}
