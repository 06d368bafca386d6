//! Serving the API and the console under a path, as RabbitMQ's `management.path_prefix` does.

use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};

use crate::error::Error;

/// Load balancers and Prometheus find these where they always are
const UNPREFIXED: [&str; 2] = ["/health", "/metrics"];

/// What a request comes to under a prefix
pub(crate) enum Found {
    /// It is for this address
    Inside(Uri),
    /// It has this answer
    Outside(Response),
}

/// `prefix` may lack its first slash, and have a last one
pub(crate) fn strip(prefix: &str, uri: &Uri) -> Found {
    let (prefix, path) = (format!("/{}", prefix.trim_matches('/')), uri.path());
    let rest = uri.path_and_query().and_then(|it| it.as_str().strip_prefix(&prefix));
    if let Some(inside) = rest.filter(|it| it.starts_with('/')).and_then(|it| it.parse().ok()) {
        Found::Inside(inside)
    } else if prefix == "/" || UNPREFIXED.iter().any(|it| path.starts_with(it)) {
        Found::Inside(uri.clone())
    } else if path == "/" || path == prefix {
        // The console names its files relative to a path that ends in a slash.
        Found::Outside(Redirect::temporary(&format!("{prefix}/")).into_response())
    } else {
        Found::Outside(Error::NotFound.into_response())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(prefix: &str, uri: &str) -> String {
        match strip(prefix, &uri.parse().unwrap()) {
            Found::Inside(uri) => uri.to_string(),
            Found::Outside(answer) => match answer.headers().get("location") {
                Some(location) => format!("to {}", location.to_str().unwrap()),
                None => answer.status().as_u16().to_string(),
            },
        }
    }

    #[test]
    fn only_probes_and_scrapes_are_served_outside_the_prefix() {
        for prefix in ["/mq", "mq", "/mq/"] {
            assert_eq!(found(prefix, "/mq/api/queues/%2F?page=1"), "/api/queues/%2F?page=1");
            assert_eq!(found(prefix, "/mq/"), "/");
            assert_eq!(found(prefix, "/health"), "/health");
            assert_eq!([found(prefix, "/"), found(prefix, "/mq")], ["to /mq/"; 2]);
            assert_eq!([found(prefix, "/api/queues"), found(prefix, "/mqx/api")], ["404"; 2]);
        }
        assert_eq!(found("/", "/api/queues"), "/api/queues");
    }
}
