//! The accept loop and the HTTP shell, over real sockets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use arneb_net::{Accept, Acceptor, Endpoints, Listener};
use hyper::Response;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Builder;
use tokio::sync::{Barrier, Notify};

/// Longer than any test runs
const NEVER: Duration = Duration::from_secs(3600);

fn listen() -> (Listener, SocketAddr) {
    let listener = Listener::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = listener.address();
    (listener, address)
}

async fn send(address: SocketAddr, request: &str) -> TcpStream {
    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_all(request.as_bytes()).await.unwrap();
    client
}

async fn read_to_close(mut client: TcpStream) -> String {
    let mut text = String::new();
    client.read_to_string(&mut text).await.unwrap();
    text
}

/// Answers each request with its client's address
fn serve_addresses(idle_timeout: Duration) -> (Acceptor, SocketAddr) {
    let (mut acceptor, (listener, address)) = (Acceptor::default(), listen());
    acceptor.serve_http(listener, idle_timeout, async |request| {
        Response::new(request.extensions().get::<Endpoints>().unwrap().peer.to_string())
    });
    (acceptor, address)
}

#[tokio::test]
async fn a_request_carries_its_endpoints() {
    let (_acceptor, address) = serve_addresses(NEVER);
    let client = send(address, "GET / HTTP/1.1\r\nconnection: close\r\n\r\n").await;
    let own_address = client.local_addr().unwrap().to_string();
    assert!(read_to_close(client).await.ends_with(&own_address));
}

#[tokio::test]
async fn a_head_that_does_not_end_in_time_closes_its_connection() {
    let (_acceptor, address) = serve_addresses(Duration::from_millis(10));
    assert_eq!(read_to_close(send(address, "").await).await, "");
}

#[tokio::test]
async fn a_head_that_does_not_end_within_its_limit_is_refused() {
    let (_acceptor, address) = serve_addresses(NEVER);
    let start = "GET / HTTP/1.1\r\nlong: ";
    let head = start.to_owned() + &"x".repeat((64 << 10) - start.len());
    assert!(read_to_close(send(address, &head).await).await.starts_with("HTTP/1.1 431"));
}

#[tokio::test]
async fn a_stop_answers_the_request_under_way_and_takes_no_other() {
    let (mut acceptor, (listener, address)) = (Acceptor::default(), listen());
    let (has_begun, may_end) = (Arc::new(Barrier::new(2)), Arc::new(Notify::new()));
    let signals = (has_begun.clone(), may_end.clone());
    acceptor.serve_http(listener, NEVER, move |_| {
        let (has_begun, may_end) = signals.clone();
        async move {
            has_begun.wait().await;
            may_end.notified().await;
            Response::new("done".to_owned())
        }
    });
    let idle = send(address, "").await;
    let busy = send(address, "GET / HTTP/1.1\r\n\r\n").await;
    has_begun.wait().await;

    let stopping = tokio::spawn(acceptor.stop(NEVER));
    assert_eq!(read_to_close(idle).await, "");
    may_end.notify_one();
    assert!(read_to_close(busy).await.ends_with("done"));
    stopping.await.unwrap();
    assert!(TcpStream::connect(address).await.is_err());
}

#[tokio::test]
async fn a_stop_cuts_the_connections_that_outlast_its_grace() {
    let (mut acceptor, (listener, address)) = (Acceptor::default(), listen());
    acceptor.serve(listener, async |mut socket, _| {
        socket.write_u8(1).await.unwrap();
        std::future::pending().await
    });
    let mut client = send(address, "").await;
    client.read_u8().await.unwrap();

    acceptor.stop(Duration::ZERO).await;
    assert_eq!(read_to_close(client).await, "");
}

#[tokio::test]
async fn connections_past_a_listeners_limit_wait_for_their_turn() {
    let (mut acceptor, (listener, address)) = (Acceptor::default(), listen());
    let open_count = Arc::new(AtomicU8::new(0));
    acceptor.serve(listener.with_connection_count_max(1), move |mut socket, _| {
        let open_count = open_count.clone();
        async move {
            socket.write_u8(open_count.fetch_add(1, SeqCst)).await.unwrap();
            _ = socket.read_u8().await;
            open_count.fetch_sub(1, SeqCst);
        }
    });
    // All three are in the backlog before the acceptor first runs.
    for client in [(); 3].map(|()| std::net::TcpStream::connect(address).unwrap()) {
        client.set_nonblocking(true).unwrap();
        let other_count = TcpStream::from_std(client).unwrap().read_u8().await.unwrap();
        assert_eq!(other_count, 0);
    }
}

#[test]
fn a_socket_that_has_moved_outlives_the_runtime_that_accepted_it() {
    let [first, second] = [(); 2].map(|()| Builder::new_current_thread().enable_io().build());
    let (client, mut socket) = first.unwrap().block_on(async {
        let (mut listener, address) = listen();
        let client = send(address, "sent before the move").await.into_std().unwrap();
        (client, listener.accept().await.0)
    });
    drop(client);

    second.unwrap().block_on(async {
        socket.move_to_current_runtime().unwrap();
        let mut text = String::new();
        socket.read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "sent before the move");
    });
}
