//! A chart that Helm pulls. One of an exact version or digest is kept in the cache.

use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::{
    findings::shell,
    repository::{address, memo::Memo, programs::helm},
    system::{cache, scratch::Limit},
};

#[derive(Clone, Hash)]
pub struct RemoteChart {
    /// The URL of the chart repository. With `oci://`, it is the URL of the chart itself.
    url: String,
    pub name: String,
    version: String,
    pub plain_http: bool,
}

impl RemoteChart {
    /// `name` is empty if the URL is the chart's own.
    pub fn new(repository: &str, name: &str, version: &str) -> Self {
        let is_in_registry = repository.starts_with("oci://") && !name.is_empty();
        let url = if is_in_registry {
            format!("{}/{name}", repository.trim_end_matches('/'))
        } else {
            repository.into()
        };
        Self { url, name: name.into(), version: version.into(), plain_http: false }
    }

    /// The words of `helm pull`, with `url` in the place of its own.
    fn words(&self, url: &str) -> Vec<String> {
        let is_oci = url.starts_with("oci://");
        let mut words = Vec::new();
        if !self.version.is_empty() {
            words.extend(["--version", &self.version]);
        }
        if !is_oci && !url.is_empty() {
            words.extend(["--repo", url]);
        }
        words.extend(self.plain_http.then_some("--plain-http"));
        words.into_iter().chain(["--", if is_oci { url } else { &self.name }]).map(String::from).collect()
    }

    /// The name that the user has given the repository in Helm, which then has its credentials.
    fn alias(&self) -> Option<String> {
        static LISTED: Memo<Vec<Value>> = Memo::new();
        let list = || {
            serde_json::from_slice(
                &helm(["repo", "list", "--output=json"], &[], Limit::DOWNLOAD).ok()?.stdout,
            )
            .ok()
        };
        let text = |item: &Value, field| Some(item.get(field)?.as_str()?.trim_end_matches('/').to_owned());
        let is_match = |item: &&Value| text(item, "url").as_deref() == Some(self.url.trim_end_matches('/'));
        text(LISTED.get((), || list().unwrap_or_default()).iter().find(is_match)?, "name")
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.url.rsplit('/').next() == Some(name)
    }

    /// Whether this names a digest or an exact version, so that the chart can be cached.
    fn is_pinned(&self) -> bool {
        self.url.contains("@sha256:") || semver::Version::parse(self.version.trim_start_matches('v')).is_ok()
    }

    /// A folder that has the chart's folder in it.
    pub fn get(&self) -> anyhow::Result<cache::Download> {
        let key = format!("chart\n{}\n{}\n{}", self.url, self.name, self.version);
        cache::get(self.is_pinned().then_some(&key), |folder| self.download(folder))
    }

    /// Helm's own message is not shown, as it can quote a token in the URL.
    fn download(&self, folder: &Path) -> anyhow::Result<()> {
        let scheme =
            ["oci://", "https://", "http://"].into_iter().find(|scheme| self.url.starts_with(scheme));
        let address =
            scheme.zip(address::remote(&self.url)).map(|(scheme, address)| [scheme, address].concat());
        let address =
            address.with_context(|| format!("the chart {} has no URL that Helm pulls from", self.name))?;
        // Helm would take a name such as `../chart` for a folder of this machine.
        ensure!(!self.name.contains(".."), "{} is no name of a chart", self.name);
        let alias = if self.url.starts_with("oci://") { None } else { self.alias() };
        let words = match alias {
            Some(alias) => Self { name: format!("{alias}/{}", self.name), ..self.clone() }.words(""),
            None => self.words(&self.url),
        };
        let start = ["pull".into(), "--untar".into(), format!("--untardir={}", folder.display())];
        let is_pulled = helm(start.into_iter().chain(words), &[], Limit::DOWNLOAD)?.status.success();
        ensure!(
            is_pulled,
            "Helm cannot pull its chart (to see why, run: helm pull {})",
            shell(self.words(&address))
        );
        Ok(())
    }
}
