//! Log lines as flat JSON objects.
//!
//! tracing-subscriber's own JSON formatter gives the same lines, but was the largest cost of a small review.

use std::{fmt, io::Write, time::SystemTime};

use serde::Serialize;
use tracing::{
    Event, Subscriber,
    field::{Field, Visit},
};
use tracing_appender::non_blocking::NonBlocking;
use tracing_subscriber::layer::{Context, Layer};

pub struct JsonLog(pub NonBlocking);

impl<S: Subscriber> Layer<S> for JsonLog {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = JsonLine(Vec::with_capacity(768));
        // humantime panics on a clock that is set before 1970.
        let now = humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        // Writing to memory cannot fail, and the queue counts the lines that it drops.
        let _ = write!(line.0, r#"{{"timestamp":"{now}""#);
        line.add("level", event.metadata().level().as_str());
        event.record(&mut line);
        line.append(&["}\n"]);
        let _ = self.0.clone().write_all(&line.0);
    }
}

struct JsonLine(Vec<u8>);

impl JsonLine {
    fn append(&mut self, parts: &[&str]) {
        for part in parts {
            self.0.extend_from_slice(part.as_bytes());
        }
    }

    /// Names are identifiers in our source, so they need no escapes.
    fn add(&mut self, name: &str, value: impl Serialize) {
        self.append(&[",\"", name, "\":"]);
        let _ = serde_json::to_writer(&mut self.0, &value);
    }
}

impl Visit for JsonLine {
    fn record_str(&mut self, field: &Field, value: &str) {
        // `fold` is used in place of `any`, because a loop with no early exit is vectorised.
        let needs_escapes =
            value.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\'));
        if needs_escapes {
            self.add(field.name(), value);
        } else {
            self.append(&[",\"", field.name(), "\":\"", value, "\""]);
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field.name(), value);
    }
}
