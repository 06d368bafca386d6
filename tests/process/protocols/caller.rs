//! A publisher on a socket, in any protocol.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::RangeInclusive;

use arneb_speakers::{Login, Speaker};
use arneb_testing::Client;

use crate::harness::{number_of, numbered};

pub(crate) struct Caller<S = TcpStream> {
    speaker: Speaker,
    pub(crate) stream: S,
    /// All that the broker has written
    output: Vec<u8>,
}

impl Caller {
    pub(crate) fn connect(speaker: Speaker, address: SocketAddr, login: Login<'_>) -> Self {
        Self::new(speaker, Client::bare(address).unwrap().stream, login)
    }
}

impl<S: Read + Write> Caller<S> {
    /// Its messages are for the queue that [`make_queue`] makes
    pub(crate) fn new(speaker: Speaker, mut stream: S, login: Login<'_>) -> Self {
        stream.write_all(&speaker.opening(login, &queue_of(speaker))).unwrap();
        Self { speaker, stream, output: Vec::new() }
    }

    pub(crate) fn send(&mut self, numbers: RangeInclusive<u16>, len: usize) -> io::Result<()> {
        let queue = queue_of(self.speaker);
        let publish =
            |number: u16| self.speaker.publish(&queue, number, &numbered(number.into(), len));
        self.stream.write_all(&Vec::from_iter(numbers.flat_map(publish)))
    }

    /// Reads until so many messages are acknowledged, or a read fails or ends, and returns those that are
    pub(crate) fn wait_for(&mut self, count: usize) -> Vec<u16> {
        let mut buffer = vec![0; 64 << 10];
        while self.speaker.acknowledged(&self.output).len() < count
            && let Ok(len @ 1..) = self.stream.read(&mut buffer)
        {
            self.output.extend(&buffer[..len]);
        }
        self.speaker.acknowledged(&self.output)
    }

    /// Sends the first messages, and whether all of them are acknowledged
    pub(crate) fn deliver(&mut self, count: u16) -> bool {
        self.send(1..=count, 100).is_ok() && self.wait_for(count.into()).into_iter().eq(1..=count)
    }
}

pub(crate) fn queue_of(speaker: Speaker) -> String {
    format!(
        "{}{}",
        speaker.listener(),
        if speaker == (Speaker::Mqtt { qos: 2 }) { "2" } else { "" }
    )
}

pub(crate) fn make_queue(client: &mut Client, speaker: Speaker) {
    let (queue, kind) =
        (queue_of(speaker), if speaker == Speaker::Stream { "stream" } else { "classic" });
    client.queue(&queue, &[("x-queue-type", kind.into())]);
    client.bind(&queue, "amq.topic", &queue);
}

/// The numbers of all messages in the speaker's queue, as a client of AMQP 0-9-1 gets them
pub(crate) fn read_queue(mut client: Client, speaker: Speaker) -> Vec<u16> {
    let (queue, from_first) = (queue_of(speaker), [("x-stream-offset", "first".into())]);
    let count = client.count(&queue).unwrap();
    client.prefetch(u16::MAX);
    client.consume(&queue, "reader", if speaker == Speaker::Stream { &from_first } else { &[] });
    (0..count).map(|_| number_of(&client.delivery().body) as u16).collect()
}
