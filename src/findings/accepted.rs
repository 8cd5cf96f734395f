//! Findings that the user knows of and accepts. They become notes.

use std::{fmt, str::FromStr};

use super::{Code, Finding, Report};
use crate::model::{manifest, object::ObjectKey};

/// The kind under which an acceptance names a file that is no object.
const FILE: &str = "file";

/// `CODE` or `CODE:KIND/[NAMESPACE/]NAME[@CLUSTER]`.
#[derive(Clone, Debug)]
pub struct Accepted {
    code: &'static str,
    target: Option<Target>,
}

#[derive(Clone, Debug)]
struct Target {
    kind: String,
    /// `NAME`, `NAMESPACE/NAME`, or the path of a file.
    path: String,
    cluster: Option<String>,
}

impl FromStr for Accepted {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "expected CODE or CODE:KIND/NAME or CODE:KIND/NAMESPACE/NAME, such as orphaned:ConfigMap/settings";
        let text = text.trim();
        let (code, target) = text.split_once(':').map_or((text, None), |(code, target)| (code, Some(target)));
        let mut names = Code::ALL.iter().map(|known| known.name());
        let code =
            names.find(|name| *name == code).ok_or_else(|| format!("no finding has that code; {FORM}"))?;
        let Some(target) = target else { return Ok(Self { code, target: None }) };
        let (kind, rest) = target.split_once('/').ok_or(FORM)?;
        let (path, cluster) = match rest.rsplit_once('@') {
            Some((path, cluster)) if kind != FILE => (path, Some(cluster.into())),
            _ => (rest, None),
        };
        Ok(Self { code, target: Some(Target { kind: kind.into(), path: path.into(), cluster }) })
    }
}

impl fmt::Display for Accepted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code)?;
        let Some(Target { kind, path, cluster }) = &self.target else { return Ok(()) };
        write!(f, ":{kind}/{path}")?;
        cluster.iter().try_for_each(|cluster| write!(f, "@{cluster}"))
    }
}

impl Accepted {
    /// The narrowest acceptance for one object. A key with no name stands for files that no deployer applies.
    pub fn exactly(code: Code, key: &ObjectKey, cluster: Option<&str>) -> Self {
        let target =
            Target { kind: key.kind_name().into(), path: path_of(key), cluster: cluster.map(Into::into) };
        Self { code: code.name(), target: (!key.name().is_empty()).then_some(target) }
    }

    /// The narrowest acceptance for a finding: of its object, or else of its file.
    pub fn of(finding: &Finding) -> Self {
        if let Some(key) = finding.key() {
            return Self::exactly(finding.code, &key, None);
        }
        let file = finding.place.as_ref().map(|place| Target {
            kind: FILE.into(),
            path: path_of_file(&place.file).into(),
            cluster: None,
        });
        Self { code: finding.code.name(), target: file }
    }

    pub fn code(&self) -> &'static str {
        self.code
    }

    /// The name of its object. None if it accepts every finding of its code.
    pub fn name(&self) -> Option<&str> {
        self.target.as_ref()?.path.rsplit('/').next()
    }

    /// Whether it names this object of this cluster. It need not give the namespace or the cluster.
    pub fn names(&self, key: &ObjectKey, cluster: Option<&str>) -> bool {
        self.target.as_ref().is_some_and(|target| {
            let spellings = [key.kind_name().into(), key.kind().to_string()];
            spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(&target.kind))
                && (target.path == key.name() || target.path == path_of(key))
                && (target.cluster.is_none() || target.cluster.as_deref() == cluster)
        })
    }

    pub fn covers(&self, finding: &Finding) -> bool {
        let is_its_target = |target: &Target| match finding.key() {
            Some(key) => self.names(&key, None),
            None => {
                target.kind == FILE
                    && finding.place.as_ref().is_some_and(|place| path_of_file(&place.file) == target.path)
            }
        };
        finding.code.name() == self.code && self.target.as_ref().is_none_or(is_its_target)
    }
}

fn path_of(key: &ObjectKey) -> String {
    match key.namespace() {
        "" => key.name().into(),
        namespace => format!("{namespace}/{}", key.name()),
    }
}

fn path_of_file(file: &str) -> &str {
    file.strip_prefix("./").unwrap_or(file)
}

impl Report {
    pub fn accept(&mut self, is_accepted: impl Fn(&Finding) -> bool) {
        for finding in self.findings.extract_if(.., |finding| is_accepted(finding)) {
            self.notes.insert(format!("accepted {}: {}", finding.code, finding.message));
        }
    }

    /// `annotation` gives the value of an object's `titledeed.dev/accept`, which lists codes.
    pub fn accept_annotated<T: AsRef<str>>(&mut self, annotation: impl Fn(&ObjectKey) -> Option<T>) {
        self.accept(|finding| {
            let codes = finding.object.as_ref().and_then(|object| annotation(&object.key()));
            manifest::accepts(codes.as_ref().map(AsRef::as_ref), finding.code.name())
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::object::HELM_RELEASE;

    #[test]
    fn an_acceptance_covers_only_its_code_and_object() {
        let finding = Finding::on(Code::Orphaned, &HELM_RELEASE.key("ui", "db"), "is left over");
        for (text, covers) in [
            ("orphaned", true),
            ("orphaned:helmrelease/db", true),
            ("orphaned:HelmRelease.helm.toolkit.fluxcd.io/db", true),
            ("orphaned:HelmRelease/ui/db", true),
            ("orphaned:HelmRelease/shop/db", false),
            ("orphaned:HelmRelease/ui/db@production", false),
            ("orphaned:HelmRelease/web", false),
            ("orphaned:ConfigMap/db", false),
            ("unowned", false),
        ] {
            assert_eq!(text.parse::<Accepted>().unwrap().covers(&finding), covers, "{text}");
        }
        assert!("orphaned:db".parse::<Accepted>().unwrap_err().contains("CODE:KIND/NAME"));
        assert!("no-such-code".parse::<Accepted>().unwrap_err().contains("no finding has that code"));
    }
}
