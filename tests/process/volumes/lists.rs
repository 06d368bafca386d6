//! Filters, sorting and pages, whose SQL is put together at run time.

use serde_json::json;

use super::client::{Api, NO_BODY, assert_says, items, text};
use super::cloud::Cloud;

/// Follows the links to the last page
fn names(api: &Api, query: &str) -> String {
    let (mut names, mut path) = (String::new(), format!("/volumes/detail?{query}"));
    loop {
        let page = api.get(&path);
        names.extend(items(&page["volumes"]).iter().map(|it| it["name"].as_str().unwrap_or("-")));
        let Some(next) = page["volumes_links"][0]["href"].as_str() else { return names };
        path = next.strip_prefix(&api.url()).unwrap().into();
    }
}

#[test]
fn lists_are_filtered_sorted_and_paged() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let ids = [(Some("b"), 2, "x"), (Some("a"), 1, "y"), (None, 2, "x"), (Some("c"), 1, "x")].map(
        |(name, size, tag)| {
            api.create(json!({"name": name, "size": size, "metadata": {"tag": tag}}))
        },
    );
    api.with_token("me:other").create(json!({"name": "z", "size": 1}));
    let third_at = text(&api.volume(&ids[2])["created_at"]);
    let many_pairs = Vec::from_iter((0..64).map(|key| format!("'{key}':''"))).join(",");
    let many_pairs = format!("metadata=%7B{many_pairs}%7D&");

    for (query, expected) in [
        ("", "c-ab"),
        ("all_tenants=1", "zc-ab"),
        ("all_tenants=1&project_id=other", "z"),
        ("sort=name:asc", "-abc"),
        ("sort=size:desc,name:asc", "-bac"),
        ("sort_key=size&sort_dir=asc", "acb-"),
        ("offset=1", "-ab"),
        ("size=2&status=available&bootable=false", "-b"),
        ("name~=B", "b"),
        (&format!("name~={}", "_".repeat(30_000)), ""),
        ("name=a&name=b", "b"),
        (&format!("{}metadata=%7B'tag':'y'%7D", many_pairs.repeat(20)), "a"),
        ("metadata=%7B'tag':%20'x'%7D", "c-b"),
        ("host=arneb&availability_zone=nova", "c-ab"),
        ("host=arneb@b", ""),
        (&format!("created_at=lt:{third_at}"), "ab"),
    ] {
        for limit in [1, 3, 1000] {
            assert_eq!(names(api, &format!("limit={limit}&{query}")), expected, "{query}");
        }
    }
    assert_eq!(api.get("/volumes?with_count=true&limit=1")["count"], 4);
    api.refusal(404, "GET /volumes?marker=absent", NO_BODY);
    let summary = json!({"total_count": 4, "total_size": 6, "metadata": {"tag": ["x", "y"]}});
    assert_eq!(api.get("/volumes/summary")["volume-summary"], summary);
}

#[test]
fn types_hosts_and_limits_show_what_exists() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    api.create_type("gold", json!({"multiattach": "<is> True"}));
    let id = api.create(json!({"size": 2, "volume_type": "gold"}));
    api.take_snapshot(&id);

    let types =
        items(&api.get("/types?extra_specs=%7B'multiattach':'%3Cis%3E%20True'%7D")["volume_types"]);
    assert_eq!(Vec::from_iter(types.iter().map(|it| &it["name"])), ["gold"]);
    assert_eq!(items(&api.get("/snapshots?availability_zone=nova")["snapshots"]).len(), 1);
    let total = &api.get("/os-hosts/arneb@a")["host"][0]["resource"];
    assert_eq!([&total["total_volume_gb"], &total["snapshot_count"]], ["2", "1"]);
    api.must(200, "PUT /os-quota-class-sets/default", json!({"quota_class_set": {"gigabytes": 5}}));
    let limits = &api.get("/limits")["limits"]["absolute"];
    assert_eq!([&limits["totalGigabytesUsed"], &limits["maxTotalVolumeGigabytes"]], [4, 5]);

    api.set_quota(json!({"gigabytes": 3}));
    let lower = json!({"quota_set": {"gigabytes": 2}});
    assert_says(&api.refusal(400, "PUT /os-quota-sets/demo", lower), "Current usage is 4");

    let delete_type = format!("DELETE /types/{}", text(&types[0]["id"]));
    api.refusal(400, &delete_type, NO_BODY);
    api.delete("volume", &id);
    api.must(202, &delete_type, NO_BODY);
    cloud.assert_in_order();
}
