//! The API, and its calls to the rest of the cloud, over TLS.

use std::fs;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::Path;

use arneb_net::{Authorities, ClientTls};
use arneb_testing::Client;
use rustix::process::Signal;
use rustls::{ClientConnection, StreamOwned};
use serde_json::json;
use tempfile::TempDir;

use super::client::NO_BODY;
use super::cloud::{Cloud, new_folder, up};
use super::images::{contents, from_image};
use super::peers::{MIB, Peers};

/// Writes a new self-signed certificate and its key, and returns the settings that name them
fn issue(folder: &TempDir) -> [String; 2] {
    let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    [("api.pem", issued.cert.pem()), ("api.key", issued.signing_key.serialize_pem())].map(
        |(name, pem)| {
            fs::write(folder.path().join(name), pem).unwrap();
            folder.path().join(name).to_str().unwrap().into()
        },
    )
}

/// Returns the whole response, from a server that must show `certificate`
fn get(api: SocketAddr, certificate: &str, path: &str) -> String {
    let config = ClientTls::new(Authorities::load(Some(Path::new(certificate))).unwrap());
    let connection = ClientConnection::new(config.into_config(), "localhost".try_into().unwrap());
    let mut stream = StreamOwned::new(connection.unwrap(), Client::bare(api).unwrap().stream);
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {api}\r\nX-Auth-Token: me:demo\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn api_with_a_certificate_speaks_only_https_and_links_to_it() {
    let files = new_folder();
    let [certificate, key] = issue(&files);
    let settings = [("TLS_CERT", &*certificate), ("TLS_KEY", &key)];
    for cloud in [Cloud::up_in(new_folder(), &settings), Cloud::api_alone(&settings)] {
        let api = cloud.parts[0].address("volume_api");
        assert!(get(api, &certificate, "/v3").contains(&format!("\"https://{api}/v3/\"")));
        assert!(get(api, &certificate, "/v3/demo/types").contains("__DEFAULT__"));

        let (mut plain, mut response) = (Client::bare(api).unwrap().stream, Vec::new());
        plain.write_all(b"GET /v3 HTTP/1.0\r\n\r\n").unwrap();
        _ = plain.read_to_end(&mut response);
        assert!(!response.starts_with(b"HTTP"));
    }
}

#[test]
fn renewed_certificate_is_served_after_a_sighup() {
    let files = new_folder();
    let [certificate, key] = issue(&files);
    let cloud = Cloud::api_alone(&[("TLS_CERT", &certificate), ("TLS_KEY", &key)]);
    issue(&files);
    cloud.parts[0].process.signal(Signal::HUP);
    cloud.parts[0].process.wait_for_log("the TLS files are reloaded");
    assert!(get(cloud.parts[0].address("volume_api"), &certificate, "/v3").contains("CURRENT"));
}

#[test]
fn keystone_and_glance_are_trusted_only_through_the_cloud_ca() {
    let (files, other_files) = (new_folder(), new_folder());
    let ([certificate, key], [other, _]) = (issue(&files), issue(&other_files));
    let peers = Peers::start_with_tls(&certificate, &key);
    let cloud = peers.cloud(Cloud::start_with, &[("CLOUD_CA", &certificate)]);
    cloud.api.create(from_image(&peers.add_image(&contents(MIB), json!({}))));

    for settings in [&[("CLOUD_CA", &*other)][..], &[]] {
        peers.cloud(Cloud::start_with, settings).api.refusal(503, "GET /volumes", NO_BODY);
    }
}

#[test]
fn unusable_key_stops_the_start_before_anything_is_written() {
    let folder = new_folder();
    let [certificate, _] = issue(&folder);
    for (settings, cause) in [
        (
            &[("TLS_CERT", &*certificate), ("TLS_KEY", &certificate)][..],
            "api.pem for TLS: expected",
        ),
        (&[("TLS_CERT", &certificate)], "volume-tls-key"),
    ] {
        let output = up(&folder, settings).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && error.contains(cause), "{error}");
        assert!(!folder.path().join("arneb-data").exists());
    }
}
