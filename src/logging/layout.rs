//! RabbitMQ's two layouts of a line, which log collectors parse.

use std::fmt::{self, Debug};
use std::process;
use std::time::SystemTime;

use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

pub(super) enum Layout {
    /// `2027-01-02 17:49:16.123456+00:00 [info] <0.230.0> ready amqp=127.0.0.1:5672`
    Plain,
    /// With the keys `time`, `level`, `msg`, `domain` and `pid`, and the event's own
    Json,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, DefaultFields> for Layout {
    fn format_event(
        &self,
        cx: &FmtContext<'_, S, DefaultFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let time = time.replace('T', " ").replace('Z', "+00:00");
        let level = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warning",
            Level::INFO => "info",
            _ => "debug",
        };
        // Collectors expect an Erlang process here.
        let pid = format!("<0.{}.0>", process::id());
        match self {
            Self::Plain => {
                write!(writer, "{time} [{level}] {pid} ")?;
                cx.format_fields(writer, event)
            }
            Self::Json => {
                let mut fields = Fields::default();
                event.record(&mut fields);
                let own =
                    [("time", &*time), ("level", level), ("domain", "rabbitmq"), ("pid", &pid)];
                fields.0.extend(own.map(|(key, value)| (key.into(), json!(value))));
                write!(writer, "{}", Value::Object(fields.0))
            }
        }
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        let key = if field.name() == "message" { "msg" } else { field.name() };
        self.0.insert(key.into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
