//! Finds the cluster as kubectl does.

mod kubeconfig;
mod plugin;
mod proxy;

use std::{fmt, path::PathBuf};

use anyhow::{Context, anyhow, bail};
use kube::config::{Kubeconfig, KubeconfigError};

use super::Api;

/// Which cluster to use. What is None comes from the environment.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub overrides: Overrides,
}

/// What Helm's `--kube-*` flags put in place of the kubeconfig's settings.
#[derive(Clone, Default)]
pub struct Overrides {
    pub api_server: Option<String>,
    pub token: Option<String>,
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
    pub ca_file: Option<PathBuf>,
    pub insecure_skip_tls_verify: bool,
    pub tls_server_name: Option<String>,
}

impl fmt::Debug for Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overrides")
            .field("api_server", &self.api_server)
            .field("token", &self.token.as_ref().map(|_| "(hidden)"))
            .field("as_user", &self.as_user)
            .field("as_groups", &self.as_groups)
            .field("ca_file", &self.ca_file)
            .field("insecure_skip_tls_verify", &self.insecure_skip_tls_verify)
            .field("tls_server_name", &self.tls_server_name)
            .finish()
    }
}

impl Connection {
    /// The cluster with its kinds discovered, and the namespace to work in. This is for commands: the
    /// client waits when the API server is busy, and shares one run of a credential plugin.
    pub async fn open(&self) -> anyhow::Result<(Api, String)> {
        let mut config = self.config()?;
        let tokens = plugin::take_over(&mut config.auth_info)?;
        let (api, namespace) = self.connect(config)?;
        let api = api.for_command(tokens);
        api.discover().await?;
        Ok((api, namespace))
    }

    /// For `serve`, which has deadlines of its own: a client that has made no request and never waits.
    pub async fn client(&self) -> anyhow::Result<(Api, String)> {
        self.connect(uncompressed(self.config()?))
    }

    /// No error quotes a credential.
    fn connect(&self, config: kube::Config) -> anyhow::Result<(Api, String)> {
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        // A credential plugin's failure goes on to quote its output.
        let api = Api::new(config).map_err(|error| {
            let text = error.to_string();
            anyhow!(
                "cannot use the kubeconfig's credentials: {}",
                text.split(['\n', '\'', '{']).next().unwrap_or_default()
            )
        })?;
        Ok((api, namespace))
    }

    fn config(&self) -> anyhow::Result<kube::Config> {
        let in_pod = self.context.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let read = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => from_environment(),
        };
        let is_absent = self.kubeconfig.is_none()
            && matches!(read, Err(KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath));
        let kubeconfig = match read {
            Ok(kubeconfig) => kubeconfig,
            Err(_) if is_absent && self.overrides.api_server.is_some() => Kubeconfig::default(),
            Err(_) if is_absent && in_pod => return kubeconfig::in_pod(&self.overrides),
            // The parser's message can quote the file, which holds credentials.
            Err(KubeconfigError::Parse(_)) => bail!("the kubeconfig is not valid YAML, or not a kubeconfig"),
            Err(error) => bail!("no cluster to use: {error}"),
        };
        kubeconfig::resolve(kubeconfig, self.context.as_deref(), &self.overrides).context("no cluster to use")
    }
}

/// Commands ask for gzip, as kubectl does. The server is close to the API server, and spares it that work.
pub fn uncompressed(mut config: kube::Config) -> kube::Config {
    config.disable_compression = true;
    config
}

/// kubectl skips the files in KUBECONFIG that do not exist.
fn from_environment() -> Result<Kubeconfig, KubeconfigError> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let paths: Vec<_> = std::env::split_paths(&listed).filter(|path| path.exists()).collect();
    if paths.is_empty() {
        return Kubeconfig::read();
    }
    paths.iter().try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?))
}
