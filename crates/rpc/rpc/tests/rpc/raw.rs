//! The text-level interface that bindings use.

use std::time::Duration;

use arneb_rpc::raw::{self, Inbox, Job, Message, Terms, Unwanted};
use arneb_rpc::{Error, Target, Transport};
use tokio::time::{sleep, timeout};

use crate::support::{HOUR, SECOND};

const MESSAGE: Message<'_> =
    Message { content: r#"{"method": "m", "args": {"x": NaN}}"#, context: r#"{"_context_a": 1}"# };
const TERMS: Terms =
    Terms { timeout: HOUR, monitor_timeout: None, retries: None, must_route: true };

async fn serve(transport: &Transport) -> Inbox<Job> {
    raw::serve(transport, &Target::new("t").server("s"), 1, None).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn values_pass_unread_in_both_directions() {
    let (transport, target) = (Transport::in_memory(), Target::new("t"));
    let inbox = serve(&transport).await;
    let answer = async {
        let mut job = inbox.next().await.unwrap();
        assert!(job.take_payload().starts_with(r#"{"method": "m", "args": {"x": NaN}, "_msg_id""#));
        job.start().await.unwrap();
        job.succeed("-Infinity".into());
    };
    let (reply, ()) = tokio::join!(raw::call(&transport, &target, MESSAGE, TERMS), answer);
    assert!(reply.unwrap().starts_with(r#"{"result": -Infinity, "failure": null"#));
}

#[tokio::test(start_paused = true)]
async fn a_job_comes_again_until_it_has_started() {
    let transport = Transport::in_memory();
    let inbox = serve(&transport).await;
    raw::cast(&transport, &Target::new("t"), MESSAGE, TERMS).await.unwrap();
    drop(inbox.next().await);
    inbox.next().await.unwrap().start().await.unwrap();
    assert!(timeout(HOUR, inbox.next()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_its_thread_past_its_timeout_is_not_started() {
    let transport = Transport::in_memory();
    let inbox = serve(&transport).await;
    let terms = Terms { timeout: SECOND, ..TERMS };
    raw::call(&transport, &Target::new("t"), MESSAGE, terms).await.unwrap_err();
    sleep(SECOND).await;
    assert_eq!(inbox.next().await.unwrap().start().await, Err(Unwanted::CallerLeft));
    assert!(timeout(HOUR, inbox.next()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_cast_to_nobody_fails_only_if_it_must_be_routed() {
    let (transport, target) = (Transport::in_memory(), Target::new("nobody"));
    let cast = |must_route| raw::cast(&transport, &target, MESSAGE, Terms { must_route, ..TERMS });
    assert!(matches!(cast(true).await, Err(Error::Unroutable { .. })));
    cast(false).await.unwrap();
}

#[tokio::test]
async fn a_sender_without_retries_dials_at_once_however_long_the_shared_pause_has_grown() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let url = format!("rabbit://{address}?rabbit_retry_interval=3600&rabbit_interval_max=3600");
    let (transport, target) = (Transport::new(&url).unwrap(), Target::new("t"));
    let terms = Terms { timeout: Duration::from_secs(30), retries: Some(0), ..TERMS };
    for _ in 0..3 {
        let hang_up = async { drop(listener.accept().await) };
        let (sent, ()) = tokio::join!(raw::cast(&transport, &target, MESSAGE, terms), hang_up);
        assert!(matches!(sent, Err(Error::Connect(_))), "{sent:?}");
    }
}
