//! Finds the cluster as kubectl does.
//!
//! - `kubeconfig` merges the file with Helm's flags.
//! - `proxy` applies the proxy variables.
//! - `any_certificate` lets the client use an X.509 version 1 certificate.

mod any_certificate;
mod kubeconfig;
mod proxy;

use std::path::PathBuf;

use anyhow::{Context, bail};
use kube::config::{Kubeconfig, KubeconfigError};

pub use kubeconfig::Overrides;

use super::Api;

/// Which cluster to use. A field that is None comes from the environment.
#[derive(Clone, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub overrides: Overrides,
}

impl Connection {
    /// Connects for a command. Returns a client that knows the served kinds, and the namespace to work in.
    pub async fn open(&self) -> anyhow::Result<(Api, String)> {
        let config = self.config()?;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let api = Api::new(config)?.retrying_when_busy();
        api.discover().await?;
        Ok((api, namespace))
    }

    pub fn config(&self) -> anyhow::Result<kube::Config> {
        any_certificate::allow();
        let in_pod = self.context.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let loaded = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => from_environment(),
        };
        let has_no_kubeconfig = self.kubeconfig.is_none()
            && matches!(loaded, Err(KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath));
        let config = match loaded {
            Ok(file) => kubeconfig::resolve(file, self.context.as_deref(), &self.overrides),
            Err(_) if has_no_kubeconfig && self.overrides.api_server.is_some() => {
                kubeconfig::resolve(Kubeconfig::default(), self.context.as_deref(), &self.overrides)
            }
            Err(_) if has_no_kubeconfig && in_pod => kubeconfig::in_pod(&self.overrides),
            // The parser's message can quote the file, which holds credentials.
            Err(KubeconfigError::Parse(_)) => bail!("the kubeconfig is not valid YAML, or not a kubeconfig"),
            Err(error) => bail!("no cluster to use: {error}"),
        };
        config.context("no cluster to use")
    }
}

/// Unlike kube, kubectl skips the files in KUBECONFIG that do not exist, and an empty `current-context`.
fn from_environment() -> Result<Kubeconfig, KubeconfigError> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let paths: Vec<_> = std::env::split_paths(&listed).filter(|path| path.exists()).collect();
    if paths.is_empty() {
        return Kubeconfig::read();
    }
    let mut merged = Kubeconfig::default();
    for path in paths {
        merged.current_context.take_if(|name| name.is_empty());
        merged = merged.merge(Kubeconfig::read_from(path)?)?;
    }
    Ok(merged)
}
