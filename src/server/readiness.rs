//! What a replica waits for before it is ready.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    model::object::Kind,
    server::{
        app::App,
        certs::Certificate,
        events::{Event, Subject},
    },
};

const POD: Kind = Kind::known("", "Pod");
/// An ordinary start is over before the first check, and so sends no Event.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// The API server forgets an Event after an hour.
const REPEAT_INTERVAL: Duration = Duration::from_secs(600);

/// Why the replica is not ready. Empty if it is ready.
pub fn unready_reasons(app: &App, certificate: &Certificate) -> Vec<String> {
    let mut reasons = Vec::new();
    if let Some(cause) = certificate.unready_reason() {
        reasons.push(format!("waiting for the certificate: {cause}"));
    }
    for (topic, feed) in app.cache.feeds() {
        if feed.is_awaited() {
            reasons.push(format!("waiting for {topic}: {}", feed.fault.as_deref().unwrap_or("listing")));
        }
    }
    reasons
}

/// Reports why the pod is not ready, in an Event on the pod. The kubelet's own Event for a failed probe gives only the
/// status code.
pub async fn announce(app: Arc<App>, certificate: Arc<Certificate>, name: String, uid: String) {
    let pod = POD.key(&app.cache.read().settings.own_namespace, &name);
    let mut last_message = String::new();
    let mut last_sent_at = Instant::now();
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let message = unready_reasons(&app, &certificate).join("; ");
        if !message.is_empty() && (message != last_message || last_sent_at.elapsed() > REPEAT_INTERVAL) {
            let subject = Subject { api_version: "v1", uid: &uid };
            app.events.enqueue(Event::new(&pod, &subject, "Warning", "NotReady", &message));
            last_sent_at = Instant::now();
        }
        last_message = message;
    }
}
