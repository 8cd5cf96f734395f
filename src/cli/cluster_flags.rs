//! The flags that say which cluster to use.

use std::path::PathBuf;

use clap::Args;

use super::flags;
use crate::{cluster::connection::Connection, helm::environment};

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// Without it: KUBECONFIG, else ~/.kube/config, else the pod's service account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// The namespace. Without it: the context's, or all of them for audit
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let name = flags::namespace(text)?;
    // An unset variable in a script must not widen or redirect the command.
    if name.is_empty() {
        return Err("it is empty");
    }
    Ok(name)
}

impl ClusterFlags {
    pub fn connection(&self) -> anyhow::Result<Connection> {
        let Self { kubeconfig, context, namespace } = self.clone();
        let mut connection = Connection { kubeconfig, context, namespace, ..Connection::default() };
        if environment::is_plugin() {
            environment::apply(&mut connection)?;
        }
        Ok(connection)
    }
}
