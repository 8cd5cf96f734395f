//! Finds the cluster as kubectl does.

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::{cluster::Api, findings::Commands};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// Without it: KUBECONFIG, else ~/.kube/config, else the pod's service account
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,

    /// The namespace. Without it: the context's, or all of them for audit
    #[arg(short, long, value_parser = namespace)]
    pub namespace: Option<String>,
}

fn namespace(text: &str) -> Result<String, &'static str> {
    // An unset variable in a script must not widen or redirect the command.
    Some(super::flags::namespace(text)?).filter(|name| !name.is_empty()).ok_or("it is empty")
}

impl Connection {
    /// What a suggested command needs to reach the same cluster.
    pub fn commands(&self) -> Commands {
        let kubeconfig = self.kubeconfig.as_ref().map(|path| path.display().to_string());
        Commands { context: self.context.clone(), kubeconfig }
    }

    /// The cluster with its kinds discovered, and the namespace to work in.
    pub async fn open(&self) -> anyhow::Result<(Api, String)> {
        let (api, namespace) = self.client().await?;
        api.discover().await?;
        Ok((api, namespace))
    }

    /// The same without a request to the cluster. No error quotes a credential.
    pub async fn client(&self) -> anyhow::Result<(Api, String)> {
        let config = self.config().await?;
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

    async fn config(&self) -> anyhow::Result<kube::Config> {
        let in_pod = self.context.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let read = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => from_environment(),
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        match async { kube::Config::from_custom_kubeconfig(read?, &options).await }.await {
            Ok(config) => Ok(config),
            Err(KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath)
                if in_pod && self.kubeconfig.is_none() =>
            {
                kube::Config::incluster().context("cannot use the pod's service account")
            }
            // The parser's message can quote the file, which holds credentials.
            Err(KubeconfigError::Parse(_)) => bail!("the kubeconfig is not valid YAML, or not a kubeconfig"),
            Err(error) => bail!("no cluster to use: {error}"),
        }
    }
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
