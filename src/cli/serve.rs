//! `titledeed serve`: wires the parts together and runs them until a signal.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use clap::Args;
use tokio::{net::TcpListener, task::JoinSet};
use tracing_subscriber::filter::LevelFilter;

use super::flags::{self, RuleFlags};
use crate::{
    cluster::{Api, connection::Connection},
    model::{
        cache::{Cache, Index, Topic},
        object::SECRET,
        settings::Settings,
    },
    server::{
        admin,
        app::App,
        certs::{Certificate, files::Files, managed},
        events::Events,
        listener, logging,
        metrics::Metrics,
        readiness,
        scan::Scan,
        tasks::{
            self,
            backfill::{Backfill, Lane},
        },
        webhook,
    },
    sources::sync::{Source, feed, files},
};

#[derive(Args, Debug)]
pub struct Serve {
    /// HTTPS address for POST /mutate and POST /validate
    #[arg(long, env = "TITLEDEED_LISTEN", default_value = "127.0.0.1:8443", value_name = "ADDRESS")]
    listen: SocketAddr,

    /// HTTP address for /metrics, /healthz and /readyz
    #[arg(long, env = "TITLEDEED_ADMIN_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    admin_listen: SocketAddr,

    /// PEM certificate chain, reloaded on change. Without it, a development pair is made under certs/
    #[arg(long, env = "TITLEDEED_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// PEM private key, reloaded on change
    #[arg(long, env = "TITLEDEED_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Manage the certificate in this Secret, and inject its CA into the webhook configurations
    #[arg(long, env = "TITLEDEED_TLS_SECRET", conflicts_with_all = ["tls_cert", "objects"], value_name = "NAME")]
    tls_secret: Option<String>,

    /// With --tls-secret: how long a certificate lasts. It is renewed with a third of that left
    #[arg(long, env = "TITLEDEED_TLS_LIFETIME", default_value = "365d", value_name = "DURATION", value_parser = lifetime)]
    tls_lifetime: Duration,

    /// With --tls-secret: the Service through which the API server calls
    #[arg(long, env = "TITLEDEED_SERVICE_NAME", default_value = "titledeed", value_name = "NAME")]
    service_name: String,

    /// With --tls-secret: the name of the mutating and the validating webhook configuration
    #[arg(long, env = "TITLEDEED_WEBHOOK_CONFIGURATION", default_value = "titledeed", value_name = "NAME")]
    webhook_configuration: String,

    /// The cluster to watch. Without it: the pod's cluster, else none. KUBECONFIG is never read
    #[arg(long, env = "TITLEDEED_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// With no cluster: fill the cache from policies, release records and objects in YAML or JSON
    #[arg(long, env = "TITLEDEED_OBJECTS", num_args = 1.., value_delimiter = ',', value_name = "FILE")]
    #[arg(conflicts_with = "kubeconfig")]
    objects: Vec<PathBuf>,

    /// Where titledeed's own state lives. Without it: the pod's namespace, else titledeed
    #[arg(long, env = "TITLEDEED_NAMESPACE", value_parser = flags::namespace)]
    namespace: Option<String>,

    /// The pod that this process runs in. While it is not ready, it says why in an Event on that pod
    #[arg(long, env = "TITLEDEED_POD_NAME", requires = "pod_uid", value_name = "NAME")]
    pod_name: Option<String>,

    /// That pod's uid, by which `kubectl describe` finds the Event
    #[arg(long, env = "TITLEDEED_POD_UID", requires = "pod_name", value_name = "UID")]
    pod_uid: Option<String>,

    /// How long to keep serving after SIGTERM, while unready, so that endpoints can drop the pod
    #[arg(long, env = "TITLEDEED_SHUTDOWN_DELAY", default_value = "0s", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    shutdown_delay: Duration,

    /// How often to audit the guarded and common kinds, for metrics and Events. 0 turns the scan off
    #[arg(long, env = "TITLEDEED_SCAN_INTERVAL", default_value = "10m", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    scan_interval: Duration,

    /// Also write the scan's findings as openreports.io reports, where those kinds are served
    #[arg(long, env = "TITLEDEED_SCAN_REPORTS")]
    scan_reports: bool,

    /// Logs go to standard error
    #[arg(long, env = "TITLEDEED_LOG_FORMAT", value_enum, default_value = "text")]
    log_format: logging::Format,

    /// off, error, warn, info or debug
    #[arg(long, env = "TITLEDEED_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,

    #[command(flatten)]
    rules: RuleFlags,
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = humantime::parse_duration(text).map_err(|cause| cause.to_string())?;
    (10..=3650 * 86400)
        .contains(&lifetime.as_secs())
        .then_some(lifetime)
        .ok_or("must be from 10s to 3650d".into())
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        let metrics = Arc::new(Metrics::new()?);
        let _log = logging::start(self.log_format, self.log_level);
        let stop = signal()?;
        let (api, pod_namespace) = self.connect()?;
        let namespace = self.namespace.clone().filter(|name| !name.is_empty()).or(pod_namespace);
        let settings = self.rules.settings(namespace.as_deref().unwrap_or("titledeed"));

        let mut background = JoinSet::new();
        let certificate =
            self.certificate(api.as_ref(), &settings.own_namespace, &metrics, &mut background)?;
        let app = self.app(api, settings, metrics, &mut background)?;

        let bind = async |flag, address| {
            TcpListener::bind(address).await.with_context(|| format!("cannot bind {flag} {address}"))
        };
        let (https, http) =
            (bind("--listen", self.listen).await?, bind("--admin-listen", self.admin_listen).await?);
        let standalone = matches!(app.source, Source::Files(_));
        tracing::info!(webhook = %https.local_addr()?, admin = %http.local_addr()?, standalone, "listening");
        let shutdown = listener::Shutdown::default();
        let admin = admin::router(app.clone(), certificate.clone(), shutdown.clone());
        if let Some((name, uid)) = self.pod_name.clone().zip(self.pod_uid.clone()) {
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
            let _ =
                tokio::time::timeout(Duration::from_secs(2), tasks::remembered::save_all(&app.cache, api))
                    .await;
        }
        Ok(())
    }

    /// The cluster, if any, and the pod's namespace.
    fn connect(&self) -> anyhow::Result<(Option<Api>, Option<String>)> {
        let mut config = if let Some(path) = &self.kubeconfig {
            let connection = Connection { kubeconfig: Some(path.clone()), ..Default::default() };
            connection.config().with_context(|| format!("--kubeconfig {}", path.display()))?
        } else if self.objects.is_empty() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            kube::Config::incluster().context("cannot use the pod's service account")?
        } else {
            return Ok((None, None));
        };
        // Commands ask for gzip, as kubectl does. The server is close to the API server, and spares it that work.
        config.disable_compression = true;
        let namespace = self.kubeconfig.is_none().then(|| config.default_namespace.clone());
        Ok((Some(Api::new(config)?), namespace))
    }

    fn certificate(
        &self,
        api: Option<&Api>,
        namespace: &str,
        metrics: &Arc<Metrics>,
        background: &mut JoinSet<()>,
    ) -> anyhow::Result<Arc<Certificate>> {
        let certificate = Arc::new(Certificate::new(metrics.certificate_expiry.clone()));
        if let Some(secret) = &self.tls_secret {
            let manager = managed::Manager {
                api: api.context("--tls-secret needs a cluster; pass --kubeconfig")?.clone(),
                secret: SECRET.key(namespace, secret),
                configuration: self.webhook_configuration.clone(),
                wanted: managed::Wanted {
                    dns_name: format!("{}.{namespace}.svc", self.service_name),
                    lifetime: self.tls_lifetime,
                },
                certificate: certificate.clone(),
                metrics: metrics.clone(),
            };
            background.spawn(manager.run());
        } else {
            let given = self.tls_cert.clone().zip(self.tls_key.clone());
            let files =
                given.map_or_else(Files::development, |(certificate, key)| Ok(Files { certificate, key }))?;
            files.install(&certificate)?;
            background.spawn(files.follow(certificate.clone(), metrics.clone()));
        }
        Ok(certificate)
    }

    fn app(
        &self,
        api: Option<Api>,
        settings: Settings,
        metrics: Arc<Metrics>,
        background: &mut JoinSet<()>,
    ) -> anyhow::Result<Arc<App>> {
        let (mut index, (events, sender)) = (Index::new(settings), Events::new());
        let Some(api) = api else {
            let source = Source::Files(Arc::new(files::load(&self.objects, &mut index, &metrics.feeds)?));
            return Ok(Arc::new(App { cache: Arc::new(Cache::new(index, &[])), metrics, source, events }));
        };
        let topics = Topic::all(index.settings.watched_kinds());
        let cache = Arc::new(Cache::new(index, &topics));
        background.spawn(feed::follow_all(
            api.clone().patient(),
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
        for lane in [Lane::Data, Lane::Rest] {
            background.spawn(Backfill::new(lane, app.clone(), api.clone()).run());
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
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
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
