//! One mock of Keystone, Glance, Nova and Barbican.
//!
//! A token is `ROLE@PROJECT`. The service's own account gets [`SERVICE_TOKEN`].

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use arneb_net::{Authorities, ClientTls};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::cloud::{Cloud, Settings};

pub(super) const PASSWORD: &str = "the-service's-password";
pub(super) const SERVICE_TOKEN: &str = "service@services";
pub(super) const MIB: usize = 1 << 20;
/// Of an upload, only so much is kept
const KEPT_BYTES_MAX: u64 = 8 << 20;

#[derive(Clone)]
pub(super) struct Peers {
    pub(super) url: String,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
pub(super) struct State {
    /// Each image's record and bytes
    pub(super) images: BTreeMap<String, (Value, Vec<u8>)>,
    /// The token and the offset of each download
    pub(super) downloads: Vec<(String, usize)>,
    /// Downloads and uploads wait at this offset for as long as it is set
    pub(super) stall_at: Option<usize>,
    pub(super) lacks_ranges: bool,
    /// Requests whose line begins with the text get the status
    pub(super) faults: Vec<(&'static str, u16)>,
    pub(super) fault_count: usize,
    /// Glance refuses this token
    pub(super) revoked: Option<&'static str>,
    /// What Nova has been sent
    pub(super) events: Vec<Value>,
    /// The attachment that Nova has of each server
    pub(super) attachments: BTreeMap<String, String>,
    /// The server, the old volume and the new one, of each swap that Nova has been asked for
    pub(super) swaps: Vec<[String; 3]>,
    /// Each key's project and bytes
    pub(super) keys: BTreeMap<String, (String, Vec<u8>)>,
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

struct Request {
    /// The method and the path
    line: String,
    headers: BTreeMap<String, String>,
    body: io::Take<BufReader<Box<dyn Stream>>>,
}

impl Request {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    fn json(&mut self) -> Value {
        serde_json::from_reader(&mut self.body).unwrap()
    }

    fn sees(&self, image: &Value) -> bool {
        let token = self.header("x-auth-token");
        let is_owner = token.split_once('@').is_some_and(|(_, project)| image["owner"] == project);
        is_owner || token == SERVICE_TOKEN || image["visibility"] == "public"
    }
}

impl Peers {
    pub(super) fn start() -> Self {
        Self::start_at("http://127.0.0.1", None)
    }

    /// The certificate is for `localhost`
    pub(super) fn start_with_tls(certificate: &str, key: &str) -> Self {
        let chain = vec![CertificateDer::from_pem_file(certificate).unwrap()];
        let key = PrivateKeyDer::from_pem_file(key).unwrap();
        let client = ClientTls::new(Authorities::load(Some(certificate.as_ref())).unwrap());
        let provider = client.into_config().crypto_provider().clone();
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth().with_single_cert(chain, key);
        Self::start_at("https://localhost", Some(config.unwrap().into()))
    }

    fn start_at(origin: &str, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("{origin}:{}", listener.local_addr().unwrap().port());
        let peers = Self { url, shared: Arc::default() };
        let server = peers.clone();
        thread::spawn(move || {
            for socket in listener.incoming().map(Result::unwrap) {
                let (server, tls) = (server.clone(), tls.clone());
                thread::spawn(move || {
                    let stream: Box<dyn Stream> = match tls {
                        Some(tls) => {
                            Box::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket))
                        }
                        None => Box::new(socket),
                    };
                    // The service hangs up when it is killed, or cancels a transfer.
                    _ = server.serve(stream);
                });
            }
        });
        peers
    }

    /// Starts the service with an account here, and a backend `a` unless `more` says otherwise
    pub(super) fn cloud(&self, start: fn(Settings) -> Cloud, more: Settings) -> Cloud {
        let mut cloud = start(&self.settings(more));
        cloud.api = cloud.api.with_token("admin@demo");
        cloud
    }

    pub(super) fn add_node(&self, cloud: &mut Cloud, more: Settings) {
        cloud.add("node", &self.settings(more));
    }

    fn settings<'a>(&'a self, more: Settings<'a>) -> Vec<(&'a str, &'a str)> {
        let account =
            [("KEYSTONE", &*self.url), ("SERVICE_USER", "cinder"), ("SERVICE_PASSWORD", PASSWORD)];
        [&account[..], &[("BACKEND", "a=100")], more].concat()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    pub(super) fn resume(&self) {
        self.state().stall_at = None;
        self.shared.1.notify_all();
    }

    /// Adds a raw image of the project `demo`, with `fields` laid over its record
    pub(super) fn add_image(&self, bytes: &[u8], fields: Value) -> String {
        let hash = ring::digest::digest(&ring::digest::SHA512, bytes);
        let mut record = json!({
            "id": format!("00000000-0000-4000-8000-{:012x}", fastrand::u32(..)),
            "name": "cirros", "status": "active", "owner": "demo", "visibility": "private",
            "disk_format": "raw", "container_format": "bare", "size": bytes.len(), "min_disk": 0,
            "os_hash_algo": "sha512", "tags": [], "self": "/v2/images/ID",
            "os_hash_value": String::from_iter(hash.as_ref().iter().map(|it| format!("{it:02x}"))),
        });
        record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let id = record["id"].as_str().unwrap().to_owned();
        self.state().images.insert(id.clone(), (record, bytes.into()));
        id
    }

    fn serve(&self, stream: Box<dyn Stream>) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        let head = Vec::from_iter(
            reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()),
        );
        let Some((line, _)) = head.first().and_then(|it| it.rsplit_once(' ')) else {
            return Ok(());
        };
        let headers = head.iter().filter_map(|it| it.split_once(": "));
        let headers =
            BTreeMap::from_iter(headers.map(|(name, it)| (name.to_lowercase(), it.to_owned())));
        let length = headers.get("content-length").map_or(0, |it| it.parse().unwrap());
        let mut request = Request { line: line.into(), headers, body: reader.take(length) };

        let (status, body) = self.answer(&mut request)?;
        io::copy(&mut request.body, &mut io::sink())?;
        let (stream, length) = (request.body.get_mut().get_mut(), body.len());
        write!(stream, "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {length}\r\n")?;
        write!(stream, "x-subject-token: {SERVICE_TOKEN}\r\n\r\n")?;
        let stall_at = self.state().stall_at.filter(|_| request.line.ends_with("/file"));
        let (first, rest) = body.split_at(stall_at.unwrap_or(length).min(length));
        stream.write_all(first)?;
        if !rest.is_empty() {
            self.stall();
        }
        stream.write_all(rest)
    }

    fn stall(&self) {
        drop(self.shared.1.wait_while(self.state(), |state| state.stall_at.is_some()));
    }

    fn answer(&self, request: &mut Request) -> io::Result<(u16, Vec<u8>)> {
        let line = request.line.clone();
        let fault = self.state().faults.iter().find(|(start, _)| line.starts_with(start)).copied();
        if let Some((_, status)) = fault {
            self.state().fault_count += 1;
            return Ok((status, b"{}".into()));
        }
        let (method, path) = line.split_once(' ').unwrap();
        let (status, body) = match (method, &Vec::from_iter(path.split(['/', '?']).skip(1))[..]) {
            ("POST", ["v3", "auth", "tokens"]) => self.log_in(&request.json()),
            ("GET", ["v3", "auth", "tokens", ..]) => {
                match request.header("x-subject-token").split_once('@') {
                    Some((role, project)) => (200, token(&[role], project, Value::Null)),
                    None => (401, json!({})),
                }
            }
            (_, ["image", ..]) if self.state().revoked == Some(request.header("x-auth-token")) => {
                (401, json!({}))
            }
            (_, ["image", "v2", "images", id, "file"]) => return self.transfer(request, id),
            (_, ["image", "v2", "images", rest @ ..]) => self.glance(request, method, rest),
            (_, ["key-manager", "v1", "secrets", rest @ ..]) => {
                return Ok(self.barbican(request, method, rest));
            }
            (_, ["compute", rest @ ..]) => self.nova(request, rest),
            _ => return Ok((404, b"<h1>Not Found</h1>".into())),
        };
        Ok((status, body.to_string().into()))
    }

    fn log_in(&self, body: &Value) -> (u16, Value) {
        if body["auth"]["identity"]["password"]["user"]["password"] != PASSWORD {
            return (401, json!({}));
        }
        let catalog = ["image", "compute", "key-manager"].map(|kind| {
            let url = format!("{}/{kind}", self.url);
            json!({"type": kind, "endpoints": [{"interface": "public", "region_id": "One", "url": url}]})
        });
        (201, token(&["admin", "service"], "services", json!(catalog)))
    }

    fn glance(&self, request: &mut Request, method: &str, rest: &[&str]) -> (u16, Value) {
        let images = &mut self.state().images;
        let known =
            rest.first().and_then(|id| images.get_mut(*id)).filter(|(it, _)| request.sees(it));
        match (method, rest, known) {
            ("POST", [], _) => {
                let mut record = request.json();
                record["owner"] = request.header("x-auth-token").split_once('@').unwrap().1.into();
                record["status"] = "queued".into();
                images.insert(record["id"].as_str().unwrap().into(), (record.clone(), Vec::new()));
                (201, record)
            }
            ("GET", [query], _) if let Some((_, name)) = query.split_once("name=") => {
                let named = images
                    .values()
                    .map(|(it, _)| it)
                    .filter(|it| it["name"] == name && request.sees(it));
                (200, json!({"images": Vec::from_iter(named)}))
            }
            ("GET", [_], Some((record, _))) => (200, record.clone()),
            ("PATCH", [_], Some((record, _))) => {
                record["protected"] = request.json()[0]["value"].take();
                (200, record.clone())
            }
            ("DELETE", [_], Some((record, _))) if record["protected"] == true => (403, json!({})),
            ("DELETE", [id], Some(_)) => (200, images.remove(*id).unwrap().0),
            _ => (404, json!({})),
        }
    }

    fn transfer(&self, request: &mut Request, id: &str) -> io::Result<(u16, Vec<u8>)> {
        let mut state = self.state();
        let Some((_, bytes)) = state.images.get(id).filter(|(it, _)| request.sees(it)).cloned()
        else {
            return Ok((404, Vec::new()));
        };
        if request.line.starts_with("GET") {
            let start = request
                .header("range")
                .trim_matches(|it: char| !it.is_ascii_digit())
                .parse()
                .unwrap_or(0);
            if start > 0 && state.lacks_ranges {
                return Ok((400, Vec::new()));
            }
            state.downloads.push((request.header("x-auth-token").into(), start));
            return Ok((if start > 0 { 206 } else { 200 }, bytes[start..].into()));
        }
        drop(state);
        let (size, mut kept) = (request.body.limit(), Vec::new());
        request.body.by_ref().take(KEPT_BYTES_MAX).read_to_end(&mut kept)?;
        self.stall();
        io::copy(&mut request.body, &mut io::sink())?;
        if let (0, Some((record, bytes))) = (request.body.limit(), self.state().images.get_mut(id))
        {
            (record["status"], record["size"], *bytes) = ("active".into(), size.into(), kept);
            record["stores"] = request.header("x-image-meta-store").into();
        }
        Ok((204, Vec::new()))
    }

    /// Only a key's own project has it
    fn barbican(&self, request: &mut Request, method: &str, rest: &[&str]) -> (u16, Vec<u8>) {
        let (keys, project) = (
            &mut self.state().keys,
            request.header("x-auth-token").split_once('@').unwrap().1.to_owned(),
        );
        match (method, keys.get(rest[0])) {
            ("POST", _) => {
                let id = format!("00000000-0000-4000-8000-{:012x}", fastrand::u32(..));
                let key =
                    BASE64_STANDARD.decode(request.json()["payload"].as_str().unwrap()).unwrap();
                keys.insert(id.clone(), (project, key));
                (
                    201,
                    json!({"secret_ref": format!("{}/v1/secrets/{id}", self.url)})
                        .to_string()
                        .into(),
                )
            }
            (_, None) => (404, Vec::new()),
            (_, Some((owner, _))) if *owner != project => (403, Vec::new()),
            ("GET", Some((_, key))) => (200, key.clone()),
            _ => keys.remove(rest[0]).map(|_| (204, Vec::new())).unwrap(),
        }
    }

    fn nova(&self, request: &mut Request, rest: &[&str]) -> (u16, Value) {
        let mut state = self.state();
        match rest {
            _ if request.header("x-auth-token") != SERVICE_TOKEN => (403, json!({})),
            ["os-server-external-events"] => {
                let mut event = request.json()["events"][0].take();
                event["version"] = request.header("openstack-api-version").into();
                state.events.push(event);
                (200, json!({"events": [{"code": 200}]}))
            }
            ["servers", server, _, volume] if request.line.starts_with("PUT") => {
                let target =
                    request.json()["volumeAttachment"]["volumeId"].as_str().unwrap().into();
                state.swaps.push([server.to_string(), volume.to_string(), target]);
                (202, json!({}))
            }
            ["servers", server, ..] if let Some(id) = state.attachments.get(*server) => {
                (200, json!({"volumeAttachment": {"attachment_id": id}}))
            }
            _ => (404, json!({"itemNotFound": {"code": 404}})),
        }
    }
}

fn token(roles: &[&str], project: &str, catalog: Value) -> Value {
    json!({"token": {
        "expires_at": "2200-01-01T00:00:00.000000Z",
        "user": {"id": "user"},
        "project": {"id": project},
        "roles": Vec::from_iter(roles.iter().map(|name| json!({"name": name}))),
        "catalog": catalog.as_array().cloned().unwrap_or_default(),
    }})
}
