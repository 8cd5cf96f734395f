//! Helm's own variables for reaching a cluster. Helm takes its flags off a plugin's command line and sets these.

use anyhow::{anyhow, bail};

use crate::{cluster::connection::Connection, model::object::namespace_name};

pub fn is_plugin() -> bool {
    std::env::var_os("HELM_PLUGIN_DIR").is_some()
}

/// Fills in what the command line has left open. A `HELM_KUBE*` variable that we do not know is an error,
/// since ignoring it could aim the command at another cluster than Helm's.
pub fn apply(connection: &mut Connection) -> anyhow::Result<()> {
    let Connection { context, namespace, overrides, .. } = connection;
    for (name, value) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let Some(name) =
            name.to_str().filter(|name| name.starts_with("HELM_KUBE") || *name == "HELM_NAMESPACE")
        else {
            continue;
        };
        let value = value.into_string().map_err(|_| anyhow!("{name} is not UTF-8"))?;
        match name {
            "HELM_NAMESPACE" => {
                let value = namespace_name(&value).map_err(|cause| anyhow!("{name}: {cause}"))?;
                namespace.get_or_insert(value);
            }
            "HELM_KUBECONTEXT" => _ = context.get_or_insert(value),
            "HELM_KUBEAPISERVER" => _ = overrides.api_server.get_or_insert(value),
            "HELM_KUBETOKEN" => _ = overrides.token.get_or_insert(value),
            "HELM_KUBEASUSER" => _ = overrides.as_user.get_or_insert(value),
            "HELM_KUBEASGROUPS" if !overrides.as_groups.is_empty() => {}
            "HELM_KUBEASGROUPS" => {
                overrides.as_groups =
                    value.split(',').filter(|group| !group.is_empty()).map(Into::into).collect()
            }
            "HELM_KUBECAFILE" => _ = overrides.ca_file.get_or_insert(value.into()),
            "HELM_KUBETLS_SERVER_NAME" => _ = overrides.tls_server_name.get_or_insert(value),
            "HELM_KUBEINSECURE_SKIP_TLS_VERIFY" => {
                overrides.insecure_skip_tls_verify |= matches!(&*value.to_lowercase(), "1" | "t" | "true")
            }
            _ => bail!("{name} is set, and titledeed cannot honour it; unset it"),
        }
    }
    Ok(())
}
