//! Wires the webhook's parts together and runs them until a signal.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use tokio::{net::TcpListener, task::JoinSet};

use super::{
    admin,
    app::App,
    certs::{Certificate, files::CertificateFiles, managed},
    events::Events,
    listener,
    metrics::Metrics,
    readiness,
    scan::Scan,
    tasks::{
        self,
        backfill::{Backfill, BackfillQueue},
    },
    webhook,
};
use crate::{
    cluster::{
        Api,
        connection::Connection,
        sync::{Source, feed, files},
    },
    model::{
        cache::{Cache, Index, Topic},
        object::SECRET,
        settings::Settings,
    },
};

/// What `titledeed serve` was given. The help of its flags says what each field means.
pub struct Process {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    /// The certificate chain and its key.
    pub tls_files: Option<(PathBuf, PathBuf)>,
    pub tls_secret: Option<String>,
    pub tls_lifetime: Duration,
    pub service_name: String,
    pub webhook_configuration: String,
    pub kubeconfig: Option<PathBuf>,
    pub objects: Vec<PathBuf>,
    pub namespace: Option<String>,
    /// The name and uid of the pod that this process runs in.
    pub pod: Option<(String, String)>,
    pub shutdown_delay: Duration,
    pub scan_interval: Duration,
    pub scan_reports: bool,
}

impl Process {
    /// Runs the server until a signal. `settings` is called with titledeed's own namespace, which may be known only
    /// once the pod's service account has been read.
    pub async fn run(self, settings: impl FnOnce(&str) -> Settings) -> anyhow::Result<()> {
        let metrics = Arc::new(Metrics::new()?);
        let stop = signal()?;
        let (api, pod_namespace) = self.connect()?;
        let namespace = self.namespace.clone().filter(|name| !name.is_empty()).or(pod_namespace);
        let settings = settings(namespace.as_deref().unwrap_or("titledeed"));

        let mut background = JoinSet::new();
        let certificate =
            self.start_certificate(api.as_ref(), &settings.own_namespace, &metrics, &mut background)?;
        let app = self.start_app(api, settings, metrics, &mut background)?;

        let bind = async |flag, address| {
            TcpListener::bind(address).await.with_context(|| format!("cannot bind {flag} {address}"))
        };
        let https = bind("--listen", self.listen).await?;
        let http = bind("--admin-listen", self.admin_listen).await?;
        let standalone = matches!(app.source, Source::Files(_));
        tracing::info!(webhook = %https.local_addr()?, admin = %http.local_addr()?, standalone, "listening");
        let shutdown = listener::Shutdown::default();
        let admin = admin::router(app.clone(), certificate.clone(), shutdown.clone());
        if let Some((name, uid)) = self.pod.clone() {
            background.spawn(readiness::announce(app.clone(), certificate.clone(), name, uid));
        }
        let mut servers = JoinSet::new();
        servers.spawn(listener::serve(
            https,
            Some(listener::acceptor(certificate)?),
            webhook::router(app.clone()),
            shutdown.clone(),
        ));
        servers.spawn(listener::serve(http, None, admin, shutdown.clone()));

        // A replica with a dead feed would go on answering from a cache that never changes.
        tokio::select! {
            () = stop => {}
            Some(ended) = background.join_next() => bail!("a background task ended: {ended:?}"),
            Some(ended) = servers.join_next() => bail!("a listener ended: {ended:?}"),
        }
        tracing::info!("shutting down");
        shutdown.leaving.cancel();
        tokio::time::sleep(self.shutdown_delay).await;
        shutdown.closing.cancel();
        servers.join_all().await;
        if let Source::Cluster(api, _) = &app.source {
            let saving = tasks::remembered::save_all(&app.cache, api);
            let _ = tokio::time::timeout(Duration::from_secs(2), saving).await;
        }
        Ok(())
    }

    /// Returns the client if there is a cluster, and the pod's namespace if the client uses the pod's service account.
    fn connect(&self) -> anyhow::Result<(Option<Api>, Option<String>)> {
        let mut config = if let Some(path) = &self.kubeconfig {
            let connection = Connection { kubeconfig: Some(path.clone()), ..Default::default() };
            connection.config().with_context(|| format!("--kubeconfig {}", path.display()))?
        } else if self.objects.is_empty() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            kube::Config::incluster().context("cannot use the pod's service account")?
        } else {
            return Ok((None, None));
        };
        // Commands ask for gzip, as kubectl does. The webhook runs close to the API server, so compression would only
        // cost CPU time there.
        config.disable_compression = true;
        let namespace = if self.kubeconfig.is_none() { Some(config.default_namespace.clone()) } else { None };
        Ok((Some(Api::new(config)?), namespace))
    }

    /// Starts the task that keeps the serving certificate current.
    fn start_certificate(
        &self,
        api: Option<&Api>,
        namespace: &str,
        metrics: &Arc<Metrics>,
        background: &mut JoinSet<()>,
    ) -> anyhow::Result<Arc<Certificate>> {
        let certificate = Arc::new(Certificate::new(metrics.certificate_expiry.clone()));
        if let Some(secret) = &self.tls_secret {
            let manager = managed::CertificateManager {
                api: api.context("--tls-secret needs a cluster; pass --kubeconfig")?.clone(),
                secret: SECRET.key(namespace, secret),
                configuration: self.webhook_configuration.clone(),
                wanted: managed::CertificateSpec {
                    dns_name: format!("{}.{namespace}.svc", self.service_name),
                    lifetime: self.tls_lifetime,
                },
                certificate: certificate.clone(),
                metrics: metrics.clone(),
            };
            background.spawn(manager.run());
        } else {
            let files = match self.tls_files.clone() {
                Some((certificate, key)) => CertificateFiles { certificate, key },
                None => CertificateFiles::development()?,
            };
            files.install(&certificate)?;
            background.spawn(files.follow(certificate.clone(), metrics.clone()));
        }
        Ok(certificate)
    }

    /// Builds the shared state. With a cluster, it also starts the feeds and the background tasks.
    fn start_app(
        &self,
        api: Option<Api>,
        settings: Settings,
        metrics: Arc<Metrics>,
        background: &mut JoinSet<()>,
    ) -> anyhow::Result<Arc<App>> {
        let mut index = Index::new(settings);
        let (events, sender) = Events::new();
        let Some(api) = api else {
            let source = Source::Files(Arc::new(files::load(&self.objects, &mut index, &metrics.feeds)?));
            return Ok(Arc::new(App { cache: Arc::new(Cache::new(index, &[])), metrics, source, events }));
        };
        let topics = Topic::all(index.settings.watched_kinds());
        let cache = Arc::new(Cache::new(index, &topics));
        background.spawn(feed::follow_all(
            api.clone().retrying_when_busy(),
            cache.clone(),
            metrics.feeds.clone(),
            topics,
        ));
        if !self.scan_interval.is_zero() {
            let scan = Scan::new(cache.clone(), api.clone(), &metrics, self.scan_reports)?;
            background.spawn(scan.run(self.scan_interval));
        }
        let app =
            Arc::new(App { cache: cache.clone(), metrics, source: Source::cluster(api.clone()), events });
        for queue in [BackfillQueue::Data, BackfillQueue::Rest] {
            background.spawn(Backfill::new(queue, app.clone(), api.clone()).run());
        }
        background.spawn(tasks::remembered::run(cache.clone(), api.clone()));
        background.spawn(tasks::policy_status::run(cache, api.clone()));
        background.spawn(sender.run(api));
        Ok(app)
    }
}

/// Listens from now on, so that a signal during start-up is not lost.
#[cfg(unix)]
fn signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
