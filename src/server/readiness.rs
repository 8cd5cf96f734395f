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
/// An ordinary start is over by the first look.
const LOOK_INTERVAL: Duration = Duration::from_secs(10);
/// The API server forgets an Event after an hour.
const REPEAT_INTERVAL: Duration = Duration::from_secs(600);

pub fn awaited(app: &App, certificate: &Certificate) -> Vec<String> {
    let feeds = app.cache.feeds().into_iter().filter(|(_, feed)| feed.is_awaited());
    let feeds = feeds
        .map(|(topic, feed)| format!("waiting for {topic}: {}", feed.fault.as_deref().unwrap_or("listing")));
    certificate
        .awaited()
        .map(|cause| format!("waiting for the certificate: {cause}"))
        .into_iter()
        .chain(feeds)
        .collect()
}

/// Says it in an Event on the pod. The kubelet's own Event for a failed probe gives only the status code.
pub async fn announce(app: Arc<App>, certificate: Arc<Certificate>, name: String, uid: String) {
    let pod = POD.key(&app.cache.read().settings.own_namespace, &name);
    let mut said = String::new();
    let mut said_at = Instant::now();
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let message = awaited(&app, &certificate).join("; ");
        if !message.is_empty() && (message != said || said_at.elapsed() > REPEAT_INTERVAL) {
            let subject = Subject { api_version: "v1", uid: &uid };
            app.events.enqueue(Event::new(&pod, &subject, "Warning", "NotReady", &message));
            said_at = Instant::now();
        }
        said = message;
    }
}
