//! The HTTP shell: HTTP/1.1 with its limits and its graceful stop, around a function that answers.

use std::convert::Infallible;
use std::error::Error;
use std::pin::pin;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};

use crate::{Accept, Acceptor};

/// For a request's line and headers together. A longer head is answered with 431
const HEAD_BYTES_MAX: usize = 64 << 10;

impl Acceptor {
    /// Has `answer` answer each HTTP request that comes from `source`
    ///
    /// Every request carries its connection's [`Endpoints`](crate::Endpoints) as an extension.
    /// A connection is closed if the head of its next request has not come within `idle_timeout`.
    /// The size of a body, and the time that it may take, are for `answer` to limit.
    pub fn serve_http<F, B>(
        &mut self,
        source: impl Accept,
        idle_timeout: Duration,
        answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Response<B>> + Send + 'static,
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(idle_timeout)
            .max_buf_size(HEAD_BYTES_MAX);
        let stop = self.stop_signal();
        self.serve(source, move |stream, endpoints| {
            let (answer, mut stop) = (answer.clone(), stop.clone());
            let service = service_fn(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(endpoints.clone());
                let answering = answer(request);
                async { Ok::<_, Infallible>(answering.await) }
            });
            let connection = http.serve_connection(TokioIo::new(stream), service);
            async move {
                let mut connection = pin!(connection);
                tokio::select! {
                    _ = &mut connection => return,
                    _ = stop.wait() => connection.as_mut().graceful_shutdown(),
                }
                _ = connection.await;
            }
        });
    }
}
