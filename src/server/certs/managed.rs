//! Keeps the certificate in a Secret, and its CA in the `caBundle` of both webhook configurations. Every replica runs
//! this loop. All writes are conditional, so only one replica's write succeeds.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

pub use super::secret::CertificateSpec;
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
const CA_PROPAGATION: Duration = Duration::from_secs(5);
/// The wait of a replica that has no valid certificate to serve meanwhile.
const SHORT_CA_PROPAGATION: Duration = Duration::from_millis(500);

pub struct CertificateManager {
    pub api: Api,
    pub secret: ObjectKey,
    /// The name of both webhook configurations.
    pub configuration: String,
    pub wanted: CertificateSpec,
    pub certificate: Arc<Certificate>,
    pub metrics: Arc<Metrics>,
}

/// The bundle last seen in both configurations, and since when.
struct PublishedBundle {
    bundle: String,
    since: Instant,
}

impl CertificateManager {
    pub async fn run(self) {
        let changed = Notify::new();
        let keys = self.configurations().into_iter().chain([self.secret.clone()]);
        let watches = futures::future::join_all(keys.map(|key| self.notify_of_changes(key, &changed)));
        tokio::join!(watches, self.reconcile_forever(&changed));
    }

    fn configurations(&self) -> [ObjectKey; 2] {
        CONFIGURATIONS.map(|kind| kind.key("", &self.configuration))
    }

    async fn reconcile_forever(&self, changed: &Notify) {
        let mut published = PublishedBundle { bundle: String::new(), since: Instant::now() };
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
                    self.certificate.last_error.lock().clone_from(&fault);
                    last_fault = fault;
                    Duration::from_millis(if self.api.discovery().is_known() { 1000 } else { 100 })
                }
            };
            let _ = tokio::time::timeout(pause, changed.notified()).await;
            // Bounds the writes if something resets caBundle as fast as we set it.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Renews, publishes and installs the certificate as needed. Returns how long to wait before the next check.
    async fn reconcile(&self, published: &mut PublishedBundle) -> anyhow::Result<Duration> {
        // The configurations are read before the Secret. A write that is conditional on their versions can then never
        // put back an older bundle.
        let mut configurations = Vec::new();
        for key in self.configurations() {
            let json = self.api.get(&key).await?;
            configurations.push((key, json));
        }
        let now = clock::now() / 1000;
        let stored =
            self.read_or_renew(&published.bundle, now).await.with_context(|| self.secret.to_string())?;
        for (key, json) in &configurations {
            // An administrator may have deleted a configuration in an emergency. Then no API server needs the bundle.
            let Some(json) = json else { continue };
            if self.inject(key, json, &stored.bundle).await? {
                published.since = Instant::now();
            }
        }
        if published.bundle != stored.bundle {
            *published = PublishedBundle { bundle: stored.bundle, since: Instant::now() };
        }
        if !self.certificate.is_serving(&stored.pair) {
            let propagation = if self.certificate.is_valid_at(now) {
                CA_PROPAGATION.min(self.wanted.lifetime / 10)
            } else {
                SHORT_CA_PROPAGATION
            };
            match propagation.checked_sub(published.since.elapsed()) {
                Some(left) => return Ok(left),
                None => self.certificate.install(stored.pair),
            }
        }
        Ok((self.wanted.lifetime / 20).min(Duration::from_secs(30)))
    }

    /// Reads the Secret, and first renews it if that is due. `in_use` is the bundle that was last published.
    async fn read_or_renew(&self, in_use: &str, now: i64) -> anyhow::Result<secret::StoredCertificate> {
        let json = self.api.get(&self.secret).await?;
        let mut current: Secret = match &json {
            // The parser's message is left out, because it could quote the key.
            Some(json) => serde_json::from_slice(json).ok().context("it is not a Secret")?,
            None => Secret::default(),
        };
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

    /// Sets the `caBundle` of each webhook in a configuration. Returns whether any had to change.
    async fn inject(&self, key: &ObjectKey, json: &[u8], bundle: &str) -> anyhow::Result<bool> {
        let configuration = serde_json::from_slice::<Value>(json)?;
        let wanted = Value::from(STANDARD.encode(bundle));
        let webhooks =
            configuration.get("webhooks").and_then(Value::as_array).into_iter().flatten().enumerate();
        let mut operations = Vec::new();
        for (position, webhook) in webhooks {
            if webhook.pointer("/clientConfig/caBundle") != Some(&wanted) {
                let path = format!("/webhooks/{position}/clientConfig/caBundle");
                operations.push(json!({"op": "add", "path": path, "value": wanted}));
            }
        }
        if operations.is_empty() {
            return Ok(false);
        }
        let object = Object::parse(json)?;
        let patch = serde_json::from_value(operations.into())?;
        writer::write(&self.api, key, &object, patch).await?;
        tracing::info!(configuration = %key, "caBundle injected");
        Ok(true)
    }

    /// Watches one object, and wakes the loop when it changes. This only speeds the loop up: the loop also runs on a
    /// timer, and reports every fault except a forbidden watch.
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
            if let Some(error) = &forbidden
                && !was_forbidden
            {
                tracing::warn!(%error, "changes to the certificate or caBundle will be noticed late");
            }
            was_forbidden = forbidden.is_some();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
