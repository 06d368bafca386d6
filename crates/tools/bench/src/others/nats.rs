//! A client of core NATS. That has no queues, so it is a yardstick for how fast messages can be passed on.

use std::io::Write;

use serde_json::{Value, json};

use super::{Client, Job, Role, Tally, unreadable};
use crate::Error;
use crate::error::printable;

pub(super) struct Nats<'a> {
    job: Job<'a>,
    is_ready: bool,
}

impl<'a> Nats<'a> {
    pub(super) fn new(job: Job<'a>) -> Self {
        Self { job, is_ready: false }
    }
}

impl Client for Nats<'_> {
    fn greet(&mut self, out: &mut Vec<u8>) {
        let Job { target, name, role, .. } = self.job;
        let options = json!({ "verbose": false, "user": target.user, "pass": target.password });
        _ = write!(out, "CONNECT {options}\r\n");
        if role == Role::Consumer {
            _ = write!(out, "SUB {name} 1\r\n");
        }
        // Its answer shows that all before it has been carried out.
        out.extend(b"PING\r\n");
    }

    fn receive(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<Option<usize>, Error> {
        let Some(line_len) = input.iter().position(|&byte| byte == b'\n').map(|at| at + 1) else {
            return Ok(None);
        };
        match input[..line_len].trim_ascii_end() {
            // Every body has the size that was sent, or the check of its content fails.
            [b'M', b'S', b'G', b' ', ..] => {
                let len = line_len + self.job.shape.size + 2;
                let Some(frame) = input.get(..len) else { return Ok(None) };
                tally.handle_delivery(&frame[line_len..len - 2])?;
                return Ok(Some(len));
            }
            [b'I', b'N', b'F', b'O', b' ', info @ ..] => {
                let info: Value = serde_json::from_slice(info).map_err(unreadable)?;
                let version = info["version"].as_str().unwrap_or_default();
                tally.server = format!("NATS {}", printable(version.as_bytes()));
            }
            b"PING" => out.extend(b"PONG\r\n"),
            b"PONG" => self.is_ready = true,
            line => return Err(Error::Refused { code: 0, text: printable(line) }),
        }
        Ok(Some(line_len))
    }

    fn is_ready(&self) -> bool {
        self.is_ready
    }

    fn publish(&mut self, count: u64, out: &mut Vec<u8>, body: &mut dyn FnMut(&mut Vec<u8>)) {
        let head = format!("PUB {} {}\r\n", self.job.name, self.job.shape.size);
        for _ in 0..count {
            out.extend(head.as_bytes());
            body(out);
            out.extend(b"\r\n");
        }
    }
}
