//! One connection of a shovel, from its set-up to its end.

use std::time::SystemTime;

use arneb_amqp::json::Arguments;
use arneb_amqp::{Properties, TableBuf, Value};
use arneb_auth::{Edit, EditError};
use arneb_core::{Binding, Destination, QueueSpec};
use arneb_engine::Request;

use crate::definition::{DeleteAfter, Name, Shovel, Uri};
use crate::end::{End, Outgoing, Parcel, consumer};
use crate::error::Error;
use crate::feed::Feed;
use crate::forwarder::{Rewriter, forward, with_entry};
use crate::link::Link;

/// Returns once it is stopped, or has done its work and has deleted itself
pub(crate) async fn run(link: &Link, shovel: &Shovel, try_count: usize) -> Result<(), Error> {
    let (from, to) = (shovel.src_uri.for_try(try_count), shovel.dest_uri.for_try(try_count));
    // The destination first, so that nothing leaves its queue for one that cannot take it.
    let mut destination = End::open(link, to).await?;
    if let Some(name) = &shovel.dest_queue {
        prepare(&mut destination, name, &shovel.dest_queue_args, shovel.dest_predeclared).await?;
    }
    let mut source = End::open(link, from).await?;
    let (queue, message_count) = match &shovel.src_queue {
        Some(name) => {
            let count = prepare(&mut source, name, &shovel.src_queue_args, shovel.src_predeclared);
            (name.0.clone(), count.await?)
        }
        None => (tap_exchange(&mut source, shovel).await?, 0),
    };
    let left_count = match shovel.src_delete_after {
        DeleteAfter::Never => None,
        DeleteAfter::QueueLength => Some(message_count),
        DeleteAfter::Count(count) => Some(count.saturating_sub(link.status.lock().moved_count)),
    };
    let left = left_count.and_then(|count| u16::try_from(count).ok());
    let prefetch = left.map_or(shovel.src_prefetch_count, |it| it.min(shovel.src_prefetch_count));
    let tag = shovel.src_consumer_name.as_ref().map(|it| &*it.0).filter(|it| !it.is_empty());
    let consumer = consumer(&queue, tag.unwrap_or("shovel"), shovel.src_consumer_args.0.clone());
    let mut feed = Feed::new(link, source, consumer, prefetch).await?;
    feed.left_count = left_count;
    let stamp = shovel.dest_add_forward_headers.then(|| stamp(link, shovel, from, to));
    forward(link, &mut feed, destination, Shovelling { shovel, stamp }).await?;
    let is_done = feed.left_count == Some(0);
    feed.into_end().close().await?;
    if is_done {
        let key = &link.parameter.key;
        let deleting = link.engine.edit(|directory| {
            let is_same = directory.parameter(key) == Some(&link.parameter);
            Ok::<_, EditError>((
                Vec::from_iter(is_same.then(|| Edit::DeleteParameter(key.clone()))),
                (),
            ))
        });
        deleting.await.expect("deleting a parameter is never refused");
    }
    Ok(())
}

/// Returns the queue's ready messages
async fn prepare(
    end: &mut End,
    Name(name): &Name,
    arguments: &Arguments,
    must_exist: bool,
) -> Result<u64, Error> {
    let (name, arguments) = (name.clone(), arguments.0.clone());
    match must_exist {
        true => end.ask(vec![Request::CheckQueue { name }]).await,
        false => {
            end.ensure_queue(QueueSpec { name, durable: true, arguments, ..QueueSpec::default() })
                .await
        }
    }
}

/// Returns the name of a queue that is bound to the source's exchange
async fn tap_exchange(source: &mut End, shovel: &Shovel) -> Result<Box<str>, Error> {
    let queue = source.temporary_queue().await?;
    let binding = Binding {
        source: shovel.src_exchange.clone().unwrap_or_default().0,
        destination: Destination::Queue(queue.clone()),
        routing_key: shovel.src_exchange_key.clone().unwrap_or_default().0,
        arguments: TableBuf::default(),
    };
    source.ask(vec![Request::Bind(binding)]).await.map(|_| queue)
}

/// The entry that a message gets in `x-shovelled`
fn stamp(link: &Link, shovel: &Shovel, from: &Uri, to: &Uri) -> TableBuf {
    let (cluster_name, from, to) = (link.engine.cluster_name(), from.to_string(), to.to_string());
    let fixed = [
        ("shovelled-by", &*cluster_name),
        ("shovel-type", "dynamic"),
        ("shovel-name", &link.key.name),
        ("shovel-vhost", &link.key.vhost),
        ("src-uri", &from),
        ("dest-uri", &to),
    ];
    fixed.into_iter().chain(shovel.places()).map(|(key, text)| (key, text.into())).collect()
}

impl Shovel {
    /// The queues, exchanges and keys that it names, by their keys
    pub(crate) fn places(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let places = [
            ("src-queue", &self.src_queue),
            ("src-exchange", &self.src_exchange),
            ("src-exchange-key", &self.src_exchange_key),
            ("dest-queue", &self.dest_queue),
            ("dest-exchange", &self.dest_exchange),
            ("dest-exchange-key", &self.dest_exchange_key),
        ];
        places.into_iter().filter_map(|(key, name)| Some((key, &*name.as_ref()?.0)))
    }
}

struct Shovelling<'a> {
    shovel: &'a Shovel,
    stamp: Option<TableBuf>,
}

impl Rewriter for Shovelling<'_> {
    fn is_for_queue(&self) -> bool {
        self.shovel.dest_queue.is_some()
    }

    fn rewrite<'a>(&'a self, parcel: &'a Parcel) -> Result<Option<Outgoing<'a>>, Error> {
        let (shovel, mut message) = (self.shovel, parcel.outgoing());
        let bytes = |name: &'a Option<Name>| name.as_ref().map(|it| it.0.as_bytes());
        (message.exchange, message.routing_key) = match bytes(&shovel.dest_queue) {
            Some(queue) => (&b""[..], queue),
            None => (
                bytes(&shovel.dest_exchange).unwrap_or(message.exchange),
                bytes(&shovel.dest_exchange_key).unwrap_or(message.routing_key),
            ),
        };
        let adds_headers = self.stamp.is_some() || shovel.dest_add_timestamp_header;
        if adds_headers || shovel.dest_publish_properties.is_some() {
            let own = parcel.properties()?;
            let own = shovel.dest_publish_properties.as_ref().map_or(own, |it| it.apply(own));
            let headers = adds_headers.then(|| self.headers(own));
            let headers = headers.as_ref().map(TableBuf::as_table).or(own.headers);
            message.properties = Properties { headers, ..own }.to_vec().into();
        }
        Ok(Some(message))
    }
}

impl Shovelling<'_> {
    fn headers(&self, own: Properties<'_>) -> TableBuf {
        const TIMESTAMP: &str = "x-shovelled-timestamp";
        let adds_time = self.shovel.dest_add_timestamp_header;
        let own = own.headers.unwrap_or_default().iter();
        let mut headers =
            TableBuf::from_iter(own.filter(|it| !adds_time || it.0 != TIMESTAMP.as_bytes()));
        if adds_time {
            let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            headers.push(TIMESTAMP, Value::I64(seconds.cast_signed()));
        }
        match &self.stamp {
            Some(stamp) => with_entry(headers.as_table(), "x-shovelled", stamp, |_| false),
            None => headers,
        }
    }
}
