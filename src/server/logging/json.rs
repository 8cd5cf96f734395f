//! Log lines as flat JSON objects.
//!
//! tracing-subscriber's own JSON formatter gives the same lines, and was the largest part of a small review.

use std::{fmt, io::Write, sync::Arc, time::SystemTime};

use serde::Serialize;
use tracing::{
    Event, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::layer::{Context, Layer};

use super::queue::Queue;

pub struct Lines(pub Arc<Queue>);

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = Line(Vec::with_capacity(768));
        line.0.extend_from_slice(b"{\"timestamp\":\"");
        let _ = write!(
            line.0,
            "{}",
            humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH))
        );
        line.0.push(b'"');
        line.add("level", event.metadata().level().as_str());
        event.record(&mut line);
        line.0.extend_from_slice(b"}\n");
        self.0.push(&line.0);
    }
}

struct Line(Vec<u8>);

impl Line {
    /// Names are identifiers in our source, so they need no escapes.
    fn name(&mut self, name: &str) {
        for part in [",\"", name, "\":"] {
            self.0.extend_from_slice(part.as_bytes());
        }
    }

    fn add(&mut self, name: &str, value: impl Serialize) {
        self.name(name);
        // Writing a string or a number to memory cannot fail.
        let _ = serde_json::to_writer(&mut self.0, &value);
    }
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        // Unlike a search that stops at the first hit, this loop is vectorised.
        let needs_escapes =
            value.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\'));
        if needs_escapes {
            return self.add(field.name(), value);
        }
        self.name(field.name());
        for part in ["\"", value, "\""] {
            self.0.extend_from_slice(part.as_bytes());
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
