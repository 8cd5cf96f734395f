//! `titledeed serve`: the webhook's flags.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::Args;
use tracing_subscriber::filter::LevelFilter;

use super::flags::{self, RuleFlags};
use crate::server::{logging, process::Process};

#[derive(Args, Debug)]
pub struct ServeArgs {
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
    if !(10..=3650 * 86400).contains(&lifetime.as_secs()) {
        return Err("must be from 10s to 3650d".into());
    }
    Ok(lifetime)
}

impl ServeArgs {
    pub async fn run(self) -> anyhow::Result<()> {
        let _log = logging::start(self.log_format, self.log_level);
        let process = Process {
            listen: self.listen,
            admin_listen: self.admin_listen,
            tls_files: self.tls_cert.zip(self.tls_key),
            tls_secret: self.tls_secret,
            tls_lifetime: self.tls_lifetime,
            service_name: self.service_name,
            webhook_configuration: self.webhook_configuration,
            kubeconfig: self.kubeconfig,
            objects: self.objects,
            namespace: self.namespace,
            pod: self.pod_name.zip(self.pod_uid),
            shutdown_delay: self.shutdown_delay,
            scan_interval: self.scan_interval,
            scan_reports: self.scan_reports,
        };
        process.run(|own_namespace| self.rules.settings(own_namespace)).await
    }
}
