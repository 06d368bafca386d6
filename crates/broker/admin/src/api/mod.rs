//! The routes under `/api`. Each handler checks the rights that it needs.

mod arguments;
pub(crate) mod bindings;
mod channels;
mod cluster;
mod connections;
mod exchanges;
mod feature_flags;
pub(crate) mod health;
mod limits;
pub(crate) mod links;
pub(crate) mod memory;
mod messages;
pub(crate) mod nodes;
mod overview;
pub(crate) mod parameters;
mod permissions;
pub(crate) mod policies;
mod queues;
mod routing;
mod rpc;
mod streams;
mod users;
pub(crate) mod vhosts;
mod volumes;

use std::sync::{Arc, OnceLock};

use arneb_core::{Millis, PolicyKind};
use arneb_engine::VhostHandle;
use axum::routing::{delete, get, post, put};
use axum::{Extension, Router};
use serde_json::Value;

use crate::app::{App, now};
use crate::caller::Caller;
use crate::rates::Window;
use crate::{definitions, migration, sessions};

/// What the rows of one vhost have in common
struct Place {
    app: App,
    vhost: Arc<VhostHandle>,
    window: Window,
    now: Millis,
    /// Each node's name, and whether it is running. Found when a row first needs them
    members: OnceLock<Vec<(String, bool)>>,
}

impl Place {
    fn new(caller: &Caller, vhost: &Arc<VhostHandle>) -> Arc<Self> {
        let (app, window) = (caller.app.clone(), caller.app.rates.window());
        Arc::new(Self { app, vhost: vhost.clone(), window, now: now(), members: OnceLock::new() })
    }

    fn node(&self) -> &str {
        self.app.engine.node_name()
    }

    fn members(&self) -> &[(String, bool)] {
        self.members.get_or_init(|| match &self.app.cluster {
            Some(cluster) => {
                let nodes = cluster.nodes().into_iter();
                nodes.map(|it| (it.member_address.name(), it.running.is_some())).collect()
            }
            None => vec![(self.node().into(), true)],
        })
    }
}

/// The fields of all these objects, of which a later one wins
fn merged(objects: impl IntoIterator<Item = Value>) -> Value {
    let fields = |object| if let Value::Object(fields) = object { Some(fields) } else { None };
    Value::Object(objects.into_iter().filter_map(fields).flatten().collect())
}

pub(crate) fn routes() -> Router<App> {
    let definitions = get(definitions::export).post(definitions::import);
    Router::new()
        .route("/login", post(sessions::log_in).delete(sessions::log_out))
        .route("/definitions", definitions.clone())
        .route("/all-configuration", definitions.clone())
        .route("/definitions/{vhost}", definitions)
        .merge(node())
        .merge(cluster::routes())
        .merge(health::routes())
        .merge(clients())
        .merge(topology())
        .merge(access())
        .merge(settings())
        .merge(links::routes())
        .merge(rpc::routes())
        .merge(migration::routes())
}

fn node() -> Router<App> {
    Router::new()
        .route("/overview", get(overview::overview))
        .route("/version", get(overview::version))
        .route("/auth", get(overview::auth))
        .route("/whoami", get(overview::whoami))
        .route("/cluster-name", get(overview::cluster_name).put(overview::set_cluster_name))
        .route("/nodes", get(nodes::list))
        .route("/nodes/{name}", get(nodes::get))
        .route("/nodes/{name}/memory", get(memory::get))
        .route("/nodes/{name}/memory/relative", get(memory::get_relative))
        .route("/auth/attempts/{name}", get(nodes::login_attempts))
        .route("/volumes", get(volumes::get))
        .route("/extensions", get(overview::none))
        .route("/feature-flags", get(feature_flags::list))
        .route("/feature-flags/{name}/enable", put(feature_flags::enable))
        .route("/deprecated-features", get(overview::none))
        .route("/deprecated-features/used", get(overview::none))
}

fn clients() -> Router<App> {
    Router::new()
        .route("/connections", get(connections::list))
        .route("/connections/{name}", get(connections::get).delete(connections::close))
        .route("/connections/{name}/channels", get(channels::list_of_connection))
        .route(
            "/connections/username/{user}",
            get(connections::list_of_user).delete(connections::close_of_user),
        )
        .route("/channels", get(channels::list))
        .route("/channels/{name}", get(channels::get))
        .nest("/stream", streams::routes())
        .route("/consumers", get(channels::list_consumers))
        .route("/consumers/{vhost}", get(channels::list_consumers))
        .route("/vhosts/{vhost}/connections", get(connections::list))
        .route("/vhosts/{vhost}/channels", get(channels::list))
}

fn topology() -> Router<App> {
    use messages::{moving, publishing, reading};
    let exchange = get(exchanges::get).put(exchanges::put).delete(exchanges::delete);
    let between = "/bindings/{vhost}/e/{source}/{kind}/{destination}";
    Router::new()
        .route("/queues", get(queues::list))
        .route("/queues/detailed", get(queues::list))
        .route("/queues/{vhost}", get(queues::list))
        .route("/queues/{vhost}/{name}", get(queues::get).put(queues::put).delete(queues::delete))
        .route("/queues/{vhost}/{name}/contents", delete(queues::purge))
        .route("/queues/{vhost}/{name}/bindings", get(bindings::list_to_queue))
        .route("/queues/{vhost}/{name}/get", post(reading::get))
        .route("/queues/{vhost}/{name}/peek", get(reading::peek))
        .route("/queues/{vhost}/{name}/move", post(moving::move_messages))
        .route("/exchanges", get(exchanges::list))
        .route("/exchanges/{vhost}", get(exchanges::list))
        .route("/exchanges/{vhost}/{name}", exchange)
        .route("/exchanges/{vhost}/{name}/bindings/source", get(bindings::list_from_exchange))
        .route("/exchanges/{vhost}/{name}/bindings/destination", get(bindings::list_to_exchange))
        .route("/exchanges/{vhost}/{name}/publish", post(publishing::publish))
        .route("/routing/{vhost}", get(routing::get))
        .route("/routing/{vhost}/{exchange}", post(routing::try_route))
        .route("/arguments", get(arguments::list).post(arguments::review))
        .route("/bindings", get(bindings::list))
        .route("/bindings/{vhost}", get(bindings::list))
        .route(between, get(bindings::list_between).post(bindings::bind))
        .route(&format!("{between}/{{key}}"), get(bindings::get).delete(bindings::unbind))
}

fn access() -> Router<App> {
    use permissions::{delete_topic, get_topic, list_topic, put_topic};
    let permission = get(permissions::get).put(permissions::put).delete(permissions::delete);
    Router::new()
        .route("/auth/hash_password", post(users::hash_posted_password))
        .route("/auth/hash_password/{password}", get(users::hash_password))
        .route("/users", get(users::list))
        .route("/users/without-permissions", get(users::list_without_permissions))
        .route("/users/bulk-delete", post(users::delete_many))
        .route("/users/{user}", get(users::get).put(users::put).delete(users::delete))
        .route("/users/{user}/permissions", get(permissions::list))
        .route("/users/{user}/topic-permissions", get(list_topic))
        .route("/vhosts", get(vhosts::list))
        .route("/vhosts/{vhost}", get(vhosts::get).put(vhosts::put).delete(vhosts::delete))
        .route("/vhosts/{vhost}/deletion/protection", post(vhosts::protect).delete(vhosts::protect))
        .route("/vhosts/{vhost}/start/{node}", post(vhosts::start))
        .route("/vhosts/{vhost}/permissions", get(permissions::list))
        .route("/vhosts/{vhost}/topic-permissions", get(list_topic))
        .route("/permissions", get(permissions::list))
        .route("/permissions/{vhost}/{user}", permission)
        .route("/topic-permissions", get(list_topic))
        .route(
            "/topic-permissions/{vhost}/{user}",
            get(get_topic).put(put_topic).delete(delete_topic),
        )
        .route("/topic-permissions/{vhost}/{user}/{exchange}", get(get_topic).delete(delete_topic))
}

fn settings() -> Router<App> {
    use parameters::{delete_global, get_global, list_global, put_global};
    let parameter = get(parameters::get).put(parameters::put).delete(parameters::delete);
    let policies = |kind: PolicyKind| {
        Router::new()
            .route("/", get(policies::list))
            .route("/{vhost}", get(policies::list))
            .route(
                "/{vhost}/{name}",
                get(policies::get).put(policies::put).delete(policies::delete),
            )
            .route("/{vhost}/{name}/preview", post(policies::preview))
            .layer(Extension(kind))
    };
    Router::new()
        .nest("/policies", policies(PolicyKind::Regular))
        .nest("/operator-policies", policies(PolicyKind::Operator))
        .route("/user-limits", get(limits::list_of_users))
        .route("/user-limits/{user}", get(limits::list_of_users))
        .route(
            "/user-limits/{user}/{limit}",
            put(limits::put_of_user).delete(limits::delete_of_user),
        )
        .route("/vhost-limits", get(limits::list_of_vhosts))
        .route("/vhost-limits/{vhost}", get(limits::list_of_vhosts))
        .route(
            "/vhost-limits/{vhost}/{limit}",
            put(limits::put_of_vhost).delete(limits::delete_of_vhost),
        )
        .route("/parameters", get(parameters::list))
        .route("/parameters/{component}", get(parameters::list))
        .route("/parameters/{component}/{vhost}", get(parameters::list))
        .route("/parameters/{component}/{vhost}/{name}", parameter)
        .route("/global-parameters", get(list_global))
        .route("/global-parameters/{name}", get(get_global).put(put_global).delete(delete_global))
}
