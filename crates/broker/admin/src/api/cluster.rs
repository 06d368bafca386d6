//! Changes of a cluster's members and of its leader.

use arneb_cluster::{Address, ChangeError, Cluster, JoinError, MemberAddress};
use arneb_engine::Engine;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::{post, put};
use serde::Deserialize;

use crate::app::App;
use crate::caller::{Administrator, Caller};
use crate::error::{Error, Result};
use crate::request::{Json, Path};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/cluster/nodes/{number}", put(add_node).delete(remove_node))
        .route("/cluster/leader", put(move_leader))
        .route("/cluster/join", post(join_cluster))
}

#[derive(Deserialize)]
struct Placement {
    address: String,
    #[serde(default)]
    replace: bool,
}

async fn add_node(
    Administrator(caller): Administrator,
    Path(number): Path<u16>,
    Json(Placement { address, replace }): Json<Placement>,
) -> Result<StatusCode> {
    let member_address = match address.contains('@') {
        true => format!("{number}={address}").parse().map_err(Error::bad)?,
        false => MemberAddress::new(number, address.parse().map_err(Error::bad)?),
    };
    let cluster = cluster(&caller)?;
    done(if replace {
        cluster.replace_node(member_address).await
    } else {
        cluster.add_node(member_address).await
    })
}

async fn remove_node(
    Administrator(caller): Administrator,
    Path(number): Path<u16>,
) -> Result<StatusCode> {
    done(cluster(&caller)?.remove_node(number).await)
}

#[derive(Deserialize)]
struct Successor {
    number: u16,
}

async fn move_leader(
    Administrator(caller): Administrator,
    Json(Successor { number }): Json<Successor>,
) -> Result<StatusCode> {
    done(cluster(&caller)?.move_leader(number).await)
}

#[derive(Deserialize)]
struct Destination {
    address: String,
    #[serde(default)]
    discard_data: bool,
}

/// 202 if the node is starting again in the other cluster, and 204 if it is in that one already
async fn join_cluster(
    Administrator(caller): Administrator,
    Json(Destination { address, discard_data }): Json<Destination>,
) -> Result<StatusCode> {
    let address: Address = address.parse().map_err(Error::bad)?;
    let cluster = caller.app.cluster.clone().ok_or_else(|| {
        Error::bad("this broker is not a cluster's node: start it as a cluster of one, with --node, --cluster and --cluster-secret-file")
    })?;
    let app = caller.app;
    let check_data = move || {
        let app = app.clone();
        async move {
            let (engine, cluster) = (app.engine.clone(), app.cluster.clone());
            let holdings = app.offload(move || holdings(&engine, cluster.as_ref())).await;
            match holdings.is_empty() || discard_data {
                true => Ok(()),
                false => Err(JoinError::HasData(holdings.join(", "))),
            }
        }
    };
    // A task of its own, so that a client that hangs up does not leave a reservation behind.
    let joining = tokio::spawn(async move { cluster.join_cluster(&address, check_data).await });
    match joining.await.map_err(Error::bad)?.map_err(Error::bad)? {
        true => Ok(StatusCode::ACCEPTED),
        false => Ok(StatusCode::NO_CONTENT),
    }
}

/// What a broker has that a new one lacks, such as `2 queues`. A service's vhost is made again
fn holdings(engine: &Engine, cluster: Option<&Cluster>) -> Vec<String> {
    let (directory, service) = (engine.directory(), cluster.and_then(Cluster::service_login));
    let mut vhosts = engine.vhosts();
    vhosts.retain(|vhost| service.as_ref().is_none_or(|it| it.vhost != **vhost.name()));
    let users =
        directory.users().filter(|user| service.as_ref().is_none_or(|it| it.user != *user.name));
    let totals: Vec<_> = vhosts.iter().map(|vhost| vhost.totals()).collect();
    let messages = totals.iter().map(|it| it.ready_count + it.unacked_count + it.delayed_count);
    let exchanges = vhosts.iter().flat_map(|vhost| vhost.exchanges());
    let counts = [
        (messages.sum::<u64>() as usize, "message", "messages"),
        (totals.iter().map(|it| it.queue_count).sum(), "queue", "queues"),
        (exchanges.filter(|it| !it.spec.is_built_in()).count(), "exchange", "exchanges"),
        (vhosts.iter().map(|vhost| vhost.policies().len()).sum(), "policy", "policies"),
        (directory.global_parameters().count(), "global parameter", "global parameters"),
        (vhosts.iter().filter(|vhost| &**vhost.name() != "/").count(), "vhost", "vhosts"),
        (users.skip(1).count(), "user besides the first", "users besides the first"),
    ];
    let held = counts.into_iter().filter(|&(count, ..)| count > 0);
    held.map(|(count, one, many)| format!("{count} {}", if count == 1 { one } else { many }))
        .collect()
}

fn cluster(caller: &Caller) -> Result<&Cluster> {
    caller
        .app
        .cluster
        .as_ref()
        .ok_or_else(|| Error::bad("this broker runs alone, and not in a cluster"))
}

fn done(changed: Result<(), ChangeError>) -> Result<StatusCode> {
    changed.map(|()| StatusCode::NO_CONTENT).map_err(|error| match error {
        ChangeError::NoSuchNode(_) => Error::Missing(error.to_string()),
        ChangeError::Unconfirmed(_) => Error::Unavailable(error.to_string()),
        _ => Error::bad(error),
    })
}
