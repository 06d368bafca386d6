//! QoS specs, and what a hypervisor is told of them.

use serde_json::json;

use super::attaching::{INSTANCE, attach};
use super::client::{NO_BODY, action, assert_says, text};
use super::cloud::Cloud;

#[test]
fn limits_reach_the_hypervisor_scaled_by_size_and_none_is_taken_that_nobody_enforces() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    api.create_type("slow", json!({}));
    let specs = json!({
        "name": "slow", "read_bytes_sec": 1000,
        "total_iops_sec_per_gb": "100", "total_iops_sec_per_gb_min": "150", "total_iops_sec_max": "250",
    });
    let path = format!(
        "/qos-specs/{}",
        text(&api.must(200, "POST /qos-specs", json!({"qos_specs": specs}))["qos_specs"]["id"])
    );
    let type_id = text(&api.get("/types?name=slow")["volume_types"][0]["id"]);
    let associate = format!("GET {path}/associate?vol_type_id={type_id}");
    assert_says(&api.refusal(400, &associate, NO_BODY), "front-end");
    api.refusal(400, &format!("PUT {path}"), json!({"qos_specs": {"write_iops_sec": "fast"}}));
    api.must(200, &format!("PUT {path}"), json!({"qos_specs": {"consumer": "front-end"}}));
    api.must(202, &associate, NO_BODY);

    for (size, iops) in [(1, 150), (2, 200), (3, 250)] {
        let id = api.create(json!({"size": size, "volume_type": "slow"}));
        let attachment = api.get(&format!("/attachments/{}", attach(api, &id, INSTANCE)));
        assert_eq!(
            attachment["attachment"]["connection_info"]["qos_specs"],
            json!({"read_bytes_sec": "1000", "total_iops_sec": iops})
        );
        assert_says(
            &api.refusal(400, &action(&id), json!({"os-retype": {"new_type": "__DEFAULT__"}})),
            "QoS",
        );
    }
    assert_says(&api.refusal(400, &format!("DELETE {path}"), NO_BODY), "in use");
    api.must(202, &format!("DELETE {path}?force=true"), NO_BODY);
    assert_eq!(api.get(&format!("/types/{type_id}"))["volume_type"]["qos_specs_id"], NO_BODY);
}
