//! Starts, stops and watches the process.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use arneb_testing::Client;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use ureq::Agent;

/// Only a test that is failing waits this long
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn arneb() -> Command {
    Command::new(env!("CARGO_BIN_EXE_arneb"))
}

/// A child process whose log can be waited on. It is killed when dropped
pub(crate) struct Process {
    child: Child,
    log: Receiver<String>,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (sender, log) = mpsc::channel();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        thread::spawn(move || {
            for line in lines {
                eprintln!("{line}");
                _ = sender.send(line);
            }
        });
        Self { child, log }
    }

    /// Passes over the log up to the next line with `text` in it, and returns that line
    #[track_caller]
    pub(crate) fn wait_for_log(&self, text: &str) -> String {
        loop {
            match self.log.recv_timeout(PATIENCE) {
                Ok(line) if line.contains(text) => return line,
                Ok(_) => {}
                Err(error) => panic!("{text:?} was never logged: {error}"),
            }
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn stop_with(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait()
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub(crate) fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// `arneb broker` on free ports and a folder of its own
pub(crate) struct Broker {
    pub(crate) process: Process,
    pub(crate) amqp: SocketAddr,
    pub(crate) http: SocketAddr,
    pub(crate) ready_line: String,
    command: Command,
    folder: TempDir,
}

impl Broker {
    pub(crate) fn start() -> Self {
        Self::start_with(&[])
    }

    pub(crate) fn start_with(flags: &[&str]) -> Self {
        Self::start_as(arneb(), flags)
    }

    /// Appends the broker's arguments to `command`, which may set the environment or wrap `arneb`
    pub(crate) fn start_as(mut command: Command, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        add_arguments(&mut command, &folder.path().join("data")).args(flags);
        let (process, [amqp, http], ready_line) = launch(&mut command);
        Self { process, amqp, http, ready_line, command, folder }
    }

    /// Where it serves a protocol, such as `amqps`
    pub(crate) fn address(&self, protocol: &str) -> SocketAddr {
        address_in(&self.ready_line, protocol)
    }

    pub(crate) fn client(&self) -> Client {
        Client::connect(self.amqp)
    }

    /// GETs a path of the management API as guest
    pub(crate) fn api(&self, path: &str) -> serde_json::Value {
        serde_json::from_str(&http_get(self.http, &format!("/api/{path}")).1).unwrap()
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// The store's files whose names begin with `prefix`, in order
    pub(crate) fn files(&self, prefix: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.data_dir().join("broker")).unwrap().map(Result::unwrap);
        let mut paths: Vec<_> = entries
            .filter(|entry| entry.file_name().to_str().unwrap().starts_with(prefix))
            .map(|entry| entry.path())
            .collect();
        paths.sort();
        paths
    }

    /// The size of the backlog's files, any of which may be removed meanwhile
    pub(crate) fn segment_bytes(&self) -> u64 {
        self.files("segment").iter().map(|path| path.metadata().map_or(0, |it| it.len())).sum()
    }

    /// Runs another broker on the same folder, which must refuse to start, and returns why
    pub(crate) fn refusal_to_start(&self) -> String {
        let Output { status, stderr, .. } =
            add_arguments(&mut arneb(), &self.data_dir()).output().unwrap();
        assert_eq!(status.code(), Some(1));
        String::from_utf8(stderr).unwrap()
    }

    pub(crate) fn kill(&mut self) {
        self.process.stop_with(Signal::KILL);
    }

    pub(crate) fn stop(&mut self) {
        assert!(self.process.stop_with(Signal::TERM).success());
    }

    /// Starts it again on the same folder, and returns a client of it
    pub(crate) fn start_again(&mut self) -> Client {
        (self.process, [self.amqp, self.http], self.ready_line) = launch(&mut self.command);
        self.client()
    }

    pub(crate) fn crash_and_restart(&mut self) -> Client {
        self.kill();
        self.start_again()
    }

    pub(crate) fn restart(&mut self) -> Client {
        self.stop();
        self.start_again()
    }
}

pub(crate) fn add_arguments<'a>(command: &'a mut Command, data_dir: &Path) -> &'a mut Command {
    command
        .args(["broker", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data-dir"])
        .arg(data_dir)
}

fn launch(command: &mut Command) -> (Process, [SocketAddr; 2], String) {
    let process = Process::spawn(command);
    let ready_line = process.wait_for_log(" ready ");
    (process, ["amqp", "http"].map(|protocol| address_in(&ready_line, protocol)), ready_line)
}

pub(crate) fn address_in(ready_line: &str, protocol: &str) -> SocketAddr {
    let mut fields = ready_line.split(' ').filter_map(|word| word.split_once('='));
    fields.find(|&(name, _)| name == protocol).unwrap().1.parse().unwrap()
}

/// GETs a path as guest, and returns the status and the body
pub(crate) fn http_get(address: SocketAddr, path: &str) -> (u16, String) {
    let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    let request = config.build().new_agent().get(format!("http://guest:guest@{address}{path}"));
    let mut reply = request.call().unwrap();
    (reply.status().as_u16(), reply.body_mut().read_to_string().unwrap())
}

/// Waits for a state that no event announces
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came about that {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A body that tells whether it has been altered, and which of a series it is
pub(crate) fn numbered(number: u64, len: usize) -> Vec<u8> {
    let mark = format!("message {number:08} ");
    let mut body = mark.repeat(len / mark.len() + 1).into_bytes();
    body.truncate(len.max(mark.len()));
    body
}

/// The inverse of [`numbered`]
#[track_caller]
pub(crate) fn number_of(body: &[u8]) -> u64 {
    let number = str::from_utf8(&body[8..16]).unwrap().parse().unwrap();
    assert!(body == numbered(number, body.len()), "message {number} is altered");
    number
}
