//! Giving a volume to another project.

use serde_json::{Value, json};

use super::client::{Api, NO_BODY, action, assert_says, text};
use super::cloud::Cloud;
use super::peers::Peers;

/// Returns the line and the body that accept it
fn offer(api: &Api, fields: Value) -> (String, Value) {
    let transfer =
        &api.must(202, "POST /volume-transfers", json!({"transfer": fields}))["transfer"];
    (
        format!("POST /volume-transfers/{}/accept", text(&transfer["id"])),
        json!({"accept": {"auth_key": transfer["auth_key"]}}),
    )
}

fn gigabytes(api: &Api) -> Value {
    api.get("/limits")["limits"]["absolute"]["totalGigabytesUsed"].take()
}

#[test]
fn key_moves_a_volume_with_its_snapshots_and_their_quota() {
    let cloud = Peers::start().cloud(Cloud::start_with, &[]);
    let [giver, taker] = ["member@demo", "member@other"].map(|token| cloud.api.with_token(token));
    let id = giver.create(json!({"size": 2}));
    let snapshot = giver.take_snapshot(&id);
    let (accept, key) = offer(&giver, json!({"volume_id": id}));
    giver.refusal(400, &format!("DELETE /volumes/{id}?cascade=1"), NO_BODY);
    assert_eq!(taker.get("/volume-transfers")["transfers"], json!([]));
    assert_says(
        &taker.refusal(400, &accept, json!({"accept": {"auth_key": "guess"}})),
        "invalid auth key",
    );

    let set_limit = |gib| {
        cloud.api.must(200, "PUT /os-quota-sets/other", json!({"quota_set": {"gigabytes": gib}}))
    };
    set_limit(3);
    taker.refusal(413, &accept, key.clone());
    assert_eq!([gigabytes(&giver), gigabytes(&taker)], [4, 0]);
    set_limit(4);
    taker.must(202, &accept, key.clone());
    assert_eq!([gigabytes(&giver), gigabytes(&taker)], [0, 4]);
    assert_eq!([giver.volume(&id), giver.settled("snapshot", &snapshot)], [NO_BODY, NO_BODY]);
    assert_eq!(taker.volume(&id)["status"], "available");
    giver.refusal(404, &accept, key);
}

#[test]
fn snapshot_that_stays_behind_is_out_of_the_new_owners_reach() {
    let cloud = Peers::start().cloud(Cloud::start_with, &[]);
    let [giver, taker] = ["member@demo", "member@other"].map(|token| cloud.api.with_token(token));
    let id = giver.create(json!({"size": 1}));
    let snapshot = giver.take_snapshot(&id);
    let (accept, key) = offer(&giver, json!({"volume_id": id, "no_snapshots": true}));
    taker.must(202, &accept, key);
    taker.refusal(400, &action(&id), json!({"revert": {"snapshot_id": snapshot}}));
    taker.refusal(400, &format!("DELETE /volumes/{id}?cascade=1"), NO_BODY);
    giver.delete("snapshot", &snapshot);
    taker.delete("volume", &id);
}
