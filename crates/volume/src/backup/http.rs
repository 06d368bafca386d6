//! What S3 and Swift share: deadlines, repeats, and what a status means.

use std::io::{self, Read};
use std::path::Path;
use std::thread;
use std::time::Duration;

use arneb_net::{Authorities, explain_handshake};
use hyper::http::request::Builder;
use hyper::{Request, Response, StatusCode};
use md5::{Digest, Md5};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::{Agent, AsSendBody, SendBody};

use super::objects::Body;
use crate::driver::{Error, Result};
use crate::peers;

/// For each read and write. A store answers a put only once its disks have the bytes.
const TIMEOUT: Duration = Duration::from_secs(60);
/// A request is repeated after these waits, so that one bad moment does not end a long attempt
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];
/// Of a page of a listing, which has up to 10,000 names
const PAGE_BYTES_MAX: u64 = 16 << 20;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) type Answer = Response<ureq::Body>;

/// A request's body, with what its headers must say of it
pub(super) struct Upload<'a> {
    body: Body<'a>,
    length_bytes: u64,
    pub(super) md5: [u8; 16],
}

impl<'a> Upload<'a> {
    pub(super) fn of(body: Body<'a>) -> Result<Self> {
        let (mut bytes, mut buffer, mut md5, mut length_bytes) =
            (body(), vec![0; 64 << 10], Md5::new(), 0);
        while let count @ 1.. = bytes.read(&mut buffer)? {
            md5.update(&buffer[..count]);
            length_bytes += count as u64;
        }
        Ok(Self { body, length_bytes, md5: md5.finalize().into() })
    }
}

pub(super) fn agent(ca_file: Option<&Path>) -> Result<Agent, crate::Error> {
    Ok(peers::agent(Some(&Authorities::load(ca_file)?)))
}

/// Returns any answer but one that says to come back later
pub(super) fn send(
    agent: &Agent,
    request: impl Fn() -> Result<Builder>,
    upload: Option<&Upload>,
) -> Result<Answer> {
    for delay in RETRY_DELAYS {
        match send_once(agent, request()?, upload) {
            Err(Error::Transient(_)) => thread::sleep(delay),
            outcome => return outcome,
        }
    }
    send_once(agent, request()?, upload)
}

fn send_once(agent: &Agent, request: Builder, upload: Option<&Upload>) -> Result<Answer> {
    match upload {
        Some(upload) => {
            let request = request.header("content-length", upload.length_bytes);
            run(
                agent,
                request.body(SendBody::from_reader(&mut (upload.body)())).map_err(Error::failed)?,
            )
        }
        None => run(agent, request.body(()).map_err(Error::failed)?),
    }
}

fn run(agent: &Agent, request: Request<impl AsSendBody>) -> Result<Answer> {
    let config = agent.configure_request(request).timeout_global(None);
    let config = config.timeout_resolve(Some(TIMEOUT)).timeout_connect(Some(TIMEOUT));
    let request = config.timeout_per_read(Some(TIMEOUT)).timeout_per_write(Some(TIMEOUT)).build();
    let url = request.uri().clone();
    let answer = agent.run(request);
    let answer = answer
        .map_err(|it| Error::transient(format!("{url}: {}", explain_handshake(it.into_io()))))?;
    match answer.status() {
        status if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
            Err(Error::transient(format!("{url} answered {status}")))
        }
        _ => Ok(answer),
    }
}

/// Returns `None` for 404, and fails for any other refusal
pub(super) fn found(answer: Answer) -> Result<Option<Answer>> {
    match answer.status() {
        StatusCode::NOT_FOUND => Ok(None),
        status if status.is_success() => Ok(Some(answer)),
        status => Err(Error::Refused(format!("The backup store answered {status}."))),
    }
}

/// Fails unless something was stored in `container`
pub(super) fn stored(answer: Answer, container: &str) -> Result<()> {
    let missing = || Error::Refused(format!("The backup store has no container {container}."));
    found(answer)?.map(drop).ok_or_else(missing)
}

pub(super) fn reader(answer: Answer) -> Box<dyn Read> {
    Box::new(answer.into_body().into_reader())
}

pub(super) fn page(answer: Answer) -> Result<String> {
    io::read_to_string(reader(answer).take(PAGE_BYTES_MAX)).map_err(Error::transient)
}

pub(super) fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Returns the path of a container, or of an object in it
pub(super) fn path(container: &str, name: Option<&str>) -> String {
    let segments = [container].into_iter().chain(name.into_iter().flat_map(|it| it.split('/')));
    segments.map(|segment| format!("/{}", escape(segment))).collect()
}
