//! The routes under `/api`.

mod topology;

use axum::Router;
use axum::routing::{delete, get};

use crate::app::App;

pub(crate) fn routes() -> Router<App> {
    Router::new()
        .route("/definitions", get(topology::definitions))
        .route("/queues", get(topology::queues))
        .route("/queues/{vhost}", get(topology::queues))
        .route("/queues/{vhost}/{name}", get(topology::queue).delete(topology::delete_queue))
        .route("/exchanges", get(topology::exchanges))
        .route("/exchanges/{vhost}", get(topology::exchanges))
        .route("/exchanges/{vhost}/{name}", delete(topology::delete_exchange))
        .route("/bindings", get(topology::bindings))
        .route("/bindings/{vhost}", get(topology::bindings))
}
