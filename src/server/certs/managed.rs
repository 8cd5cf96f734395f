//! Self-managed certificates: every replica runs this loop, and conditional writes settle who wins.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

pub use super::secret::Wanted;
use super::{Certificate, secret};
use crate::{
    cluster::{Api, ApiError, Query, writer},
    model::{
        clock,
        object::{Kind, Object, ObjectKey},
    },
    server::metrics::Metrics,
};

const GROUP: &str = "admissionregistration.k8s.io";
const CONFIGURATIONS: [Kind; 2] = [
    Kind::known(GROUP, "MutatingWebhookConfiguration"),
    Kind::known(GROUP, "ValidatingWebhookConfiguration"),
];
/// How long every API server gets to learn a new CA before a certificate under it is served.
const SETTLE: Duration = Duration::from_secs(5);
/// The same, for a replica that has nothing valid to serve meanwhile.
const SHORT_SETTLE: Duration = Duration::from_millis(500);

pub struct Manager {
    pub api: Api,
    pub secret: ObjectKey,
    pub configuration: String,
    pub wanted: Wanted,
    pub certificate: Arc<Certificate>,
    pub metrics: Arc<Metrics>,
}

/// The bundle last seen in both configurations, and since when.
struct Published {
    bundle: String,
    since: Instant,
}

impl Manager {
    pub async fn run(self) {
        let changed = Notify::new();
        let keys = self.configurations().into_iter().chain([self.secret.clone()]);
        let watches = futures::future::join_all(keys.map(|key| self.notify_of_changes(key, &changed)));
        tokio::join!(watches, self.keep(&changed));
    }

    fn configurations(&self) -> [ObjectKey; 2] {
        CONFIGURATIONS.map(|kind| kind.key("", &self.configuration))
    }

    async fn keep(&self, changed: &Notify) {
        let mut published = Published { bundle: String::new(), since: Instant::now() };
        let mut last_fault = String::new();
        loop {
            let pause = match self.reconcile(&mut published).await {
                Ok(pause) => {
                    last_fault.clear();
                    pause
                }
                // Another replica got there first.
                Err(error) if error.downcast_ref().is_some_and(ApiError::is_conflict) => {
                    Duration::from_millis(50)
                }
                Err(error) => {
                    let fault = format!("{error:#}");
                    if fault != last_fault && self.api.discovery().is_known() {
                        self.metrics.certificate_errors.inc();
                        tracing::warn!(error = fault, "cannot manage the certificate");
                    }
                    self.certificate.awaited.lock().clone_from(&fault);
                    last_fault = fault;
                    Duration::from_millis(if self.api.discovery().is_known() { 1000 } else { 100 })
                }
            };
            let _ = tokio::time::timeout(pause, changed.notified()).await;
            // Bounds the writes if something resets caBundle as fast as we set it.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Returns when to look again.
    async fn reconcile(&self, published: &mut Published) -> anyhow::Result<Duration> {
        // Read before the Secret: a write conditional on these can then never put back an older bundle.
        let mut configurations = Vec::new();
        for key in self.configurations() {
            let json = self.api.get(&key).await?;
            configurations.push((key, json));
        }
        let now = clock::now() / 1000;
        let stored = self.current(&published.bundle, now).await.with_context(|| self.secret.to_string())?;
        for (key, json) in &configurations {
            // After an emergency removal there is nobody to tell, and nobody to wait for.
            let Some(json) = json else { continue };
            if self.inject(key, json, &stored.bundle).await? {
                published.since = Instant::now();
            }
        }
        if published.bundle != stored.bundle {
            *published = Published { bundle: stored.bundle, since: Instant::now() };
        }
        if !self.certificate.is(&stored.pair) {
            let settle = if self.certificate.is_valid_at(now) {
                SETTLE.min(self.wanted.lifetime / 10)
            } else {
                SHORT_SETTLE
            };
            match settle.checked_sub(published.since.elapsed()) {
                Some(left) => return Ok(left),
                None => self.certificate.install(stored.pair),
            }
        }
        Ok((self.wanted.lifetime / 20).min(Duration::from_secs(30)))
    }

    async fn current(&self, in_use: &str, now: i64) -> anyhow::Result<secret::StoredCertificate> {
        let json = self.api.get(&self.secret).await?;
        let found = json
            .as_deref()
            .map(serde_json::from_slice::<Secret>)
            .transpose()
            .ok()
            .context("it is not a Secret")?;
        let mut current = found.unwrap_or_default();
        current.metadata.name = Some(self.secret.name().into());
        if let Some(next) = secret::renewed(&current, &self.wanted, in_use, now)? {
            match json {
                Some(_) => self.api.replace(&self.secret, &json!(next)).await?,
                None => self.api.create(&self.secret, &json!(next)).await?,
            };
            tracing::info!(secret = %self.secret, "certificate Secret written");
            current = next;
        }
        secret::read(&current)
    }

    /// Returns whether a webhook lacked the bundle.
    async fn inject(&self, key: &ObjectKey, json: &[u8], bundle: &str) -> anyhow::Result<bool> {
        let configuration = serde_json::from_slice::<Value>(json)?;
        let wanted = Value::from(STANDARD.encode(bundle));
        let webhooks =
            configuration.get("webhooks").and_then(Value::as_array).into_iter().flatten().enumerate();
        let operations: Vec<_> = webhooks
            .filter(|(_, webhook)| webhook.pointer("/clientConfig/caBundle") != Some(&wanted))
            .map(|(at, _)| json!({"op": "add", "path": format!("/webhooks/{at}/clientConfig/caBundle"), "value": wanted}))
            .collect();
        let lacked = !operations.is_empty();
        if lacked {
            writer::write(&self.api, key, &Object::parse(json)?, serde_json::from_value(operations.into())?)
                .await?;
            tracing::info!(configuration = %key, "caBundle injected");
        }
        Ok(lacked)
    }

    /// Only speeds up the loop, which also runs on a timer and reports every other fault.
    async fn notify_of_changes(&self, key: ObjectKey, changed: &Notify) {
        let query = Query::one(&key);
        let mut was_forbidden = false;
        loop {
            let watching = async {
                let (resource, _) = self.api.resource("watch", &query.kind)?;
                let mut watch = self.api.watch(&query, &resource, "0").await?;
                changed.notify_one();
                while watch.next().await?.is_some() {
                    changed.notify_one();
                }
                Ok::<_, ApiError>(())
            };
            let forbidden = watching.await.err().filter(|error| error.code == 403);
            if let Some(error) = forbidden.as_ref().filter(|_| !was_forbidden) {
                tracing::warn!(%error, "changes to the certificate or caBundle will be noticed late");
            }
            was_forbidden = forbidden.is_some();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
