use std::sync::mpsc::{self, Receiver};
use std::thread;

use arneb_testing::{Client, Declare, Letter, Login};

use super::{log_in, serve, start};
use crate::harness::Broker;
use crate::management::Http;

/// A broker that asks the service first, and what it has asked. The service never answers about `slow`
fn start_with_service() -> (Broker, Receiver<String>) {
    let (sender, requests) = mpsc::channel();
    let address = serve(move |request| {
        _ = sender.send(request.to_owned());
        while request.contains("slow") {
            thread::park();
        }
        match request {
            "/user?username=ada&password=guest" => "allow management",
            _ if request.starts_with("/user") || request.contains("secret") => "deny",
            _ => "allow",
        }
        .into()
    });
    let paths = ["user", "vhost", "resource", "topic"]
        .map(|it| format!("auth_http.{it}_path = http://{address}/{it}\n"));
    let chain =
        "auth_backends.1 = http\nauth_backends.2 = internal\nauth_http.request_timeout = 1500\n";
    (start(&(paths.concat() + chain)), requests)
}

#[test]
fn the_service_decides_once_and_not_for_each_message() {
    let (broker, requests) = start_with_service();
    let mut client = log_in(&broker, "ada", "guest").unwrap();
    client.queue("q", &[]);
    (0..500).for_each(|_| client.publish(Letter::to("q", "m")));
    assert_eq!(client.count("q"), Some(500));
    assert!(requests.try_iter().count() < 10);
    assert!(client.refusal(Declare::default().queue("secret")).contains("ACCESS_REFUSED"));

    assert_eq!(Http::user(&broker, "ada").get("whoami")["tags"][0], "management");
    assert!(log_in(&broker, "ada", "wrong").is_err());
    assert!(log_in(&broker, "guest", "guest").is_ok());
}

#[test]
fn a_name_stays_text_in_the_request() {
    let (broker, requests) = start_with_service();
    assert!(log_in(&broker, "ada&password=guest#\r\n", "x").is_err());
    assert_eq!(
        requests.recv().unwrap(),
        "/user?username=ada%26password%3Dguest%23%0D%0A&password=x"
    );
}

#[test]
fn a_service_that_hangs_lets_nobody_in_and_holds_nobody_else_up() {
    let (broker, requests) = start_with_service();
    let (mut other, address) = (log_in(&broker, "ada", "guest").unwrap(), broker.amqp);
    let login = Login { user: "slow", password: "guest", ..Login::default() };
    let waiting = thread::spawn(move || Client::connect_as(address, login).is_err());
    assert!(requests.iter().any(|request| request.contains("slow")));
    other.queue("q", &[]);
    assert!(log_in(&broker, "guest", "guest").is_ok());
    assert!(!waiting.is_finished() && waiting.join().unwrap());
    assert!(!broker.process.wait_for_log("the HTTP backend fails").contains("guest"));

    assert!(other.refusal(Declare::default().queue("slow")).contains("ACCESS_REFUSED"));
}
