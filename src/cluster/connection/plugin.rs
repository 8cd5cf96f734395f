//! Runs a kubeconfig's exec credential plugin once for a whole command.
//!
//! kube would run it three times for each client, and a plugin may ask for a password each time.

use std::{
    collections::BTreeMap,
    io::IsTerminal,
    process::{Command, Stdio},
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderValue;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

type Tokens = Arc<dyn Fn() -> anyhow::Result<HeaderValue> + Send + Sync>;

/// The `status` of an ExecCredential.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Time>,
}

/// Takes the plugin out of `user`. A certificate from it goes into `user`; tokens come from the result,
/// so that one that expires while the command waits for an answer is renewed.
pub fn take_over(user: &mut AuthInfo) -> anyhow::Result<Option<Tokens>> {
    let has_other = user.token.is_some() || user.token_file.is_some() || user.password.is_some();
    let Some(plugin) = user.exec.take().filter(|_| !has_other) else { return Ok(None) };
    let first = credential(&plugin)?;
    if let (Some(certificate), Some(key)) = (first.client_certificate_data, first.client_key_data) {
        user.client_certificate_data = Some(STANDARD.encode(certificate));
        user.client_key_data = Some(STANDARD.encode(key).into());
        if first.token.is_none() {
            return Ok(None);
        }
    }
    Ok(Some(Arc::new(move || {
        let token =
            credential(&plugin)?.token.context("the credential plugin gave no token or certificate")?;
        let mut header = HeaderValue::try_from(format!("Bearer {token}"))
            .context("the credential plugin's token cannot be sent")?;
        header.set_sensitive(true);
        Ok(header)
    })))
}

/// The plugin's last answer, unless that has expired.
fn credential(plugin: &ExecConfig) -> anyhow::Result<Credential> {
    static ANSWERS: Mutex<BTreeMap<String, Credential>> = Mutex::new(BTreeMap::new());
    let key = json!([plugin, plugin.cluster]).to_string();
    // The lock is held while the plugin runs, so that parallel requests share the run.
    let mut answers = ANSWERS.lock();
    let is_valid =
        |it: &&Credential| it.expiration_timestamp.as_ref().is_none_or(|end| end.0 > Timestamp::now());
    if let Some(known) = answers.get(&key).filter(is_valid) {
        return Ok(known.clone());
    }
    let fresh = run(plugin)?;
    answers.insert(key, fresh.clone());
    Ok(fresh)
}

/// Errors name the program only: its arguments and its output can hold credentials.
fn run(plugin: &ExecConfig) -> anyhow::Result<Credential> {
    #[derive(Deserialize)]
    struct Answer {
        status: Credential,
    }
    let program = plugin.command.as_deref().context("the kubeconfig's credential plugin has no command")?;
    // Standard input may be the manifests, which the plugin must not consume.
    let interactive =
        plugin.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let mut request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if let (Some(cluster), Some(spec)) =
        (&plugin.cluster, request.get_mut("spec").and_then(|it| it.as_object_mut()))
    {
        spec.insert("cluster".into(), json!(cluster));
    }
    let variables = plugin.env.iter().flatten().filter_map(|pair| pair.get("name").zip(pair.get("value")));
    let output = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stderr(Stdio::inherit())
        .output()
        .map_err(|cause| {
            let hint = plugin.install_hint.as_ref().map(|hint| format!(". {hint}")).unwrap_or_default();
            anyhow!("cannot run the credential plugin {program}: {cause}{hint}")
        })?;
    ensure!(output.status.success(), "the credential plugin {program} failed ({})", output.status);
    let answer = serde_json::from_slice::<Answer>(&output.stdout).ok();
    let answer = answer.or_else(|| serde_saphyr::from_slice(&output.stdout).ok());
    Ok(answer.with_context(|| format!("the credential plugin {program} printed no ExecCredential"))?.status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_certificate_from_a_plugin_becomes_the_clients_own() {
        let made = rcgen::generate_simple_self_signed(["user".into()]).unwrap();
        let status = json!({"clientCertificateData": made.cert.pem(), "clientKeyData": made.signing_key.serialize_pem()});
        let exec = json!({"command": "printf", "args": ["%s", json!({"status": status}).to_string()]});
        let mut config = kube::Config::new("https://127.0.0.1:1".parse().unwrap());
        config.root_cert = Some(vec![made.cert.der().to_vec()]);
        config.auth_info.exec = serde_json::from_value(exec).unwrap();
        assert!(take_over(&mut config.auth_info).unwrap().is_none());
        assert_eq!(config.auth_info.client_certificate_data, Some(STANDARD.encode(made.cert.pem())));
        // Making the client parses the certificate and its key. It sends nothing.
        crate::cluster::Api::new(config).unwrap();
    }
}
