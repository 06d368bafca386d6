//! Changes of a cluster's members and of its leader.

use arneb_cluster::{ChangeError, Cluster, MemberAddress};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::put;
use serde::Deserialize;

use crate::app::App;
use crate::caller::{Administrator, Caller};
use crate::error::{Error, Result};
use crate::request::{Json, Path};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/cluster/nodes/{number}", put(add_node).delete(remove_node))
        .route("/cluster/leader", put(move_leader))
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
    let member_address: MemberAddress =
        format!("{number}={address}").parse().map_err(Error::bad)?;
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
