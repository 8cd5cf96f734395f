//! Findings that the user has accepted, with `--accept` or an annotation. An accepted finding becomes a note.

use std::{fmt, str::FromStr};

use super::{Code, Finding, Report};
use crate::model::{manifest, object::ObjectKey};

/// The KIND with which an acceptance names a file instead of an object.
const FILE: &str = "file";

/// `CODE` or `CODE:KIND/[NAMESPACE/]NAME[@CLUSTER]`.
#[derive(Clone, Debug)]
pub struct Accepted {
    code: &'static str,
    target: Option<AcceptedTarget>,
}

#[derive(Clone, Debug)]
struct AcceptedTarget {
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
        let (code, target) = match text.split_once(':') {
            Some((code, target)) => (code, Some(target)),
            None => (text, None),
        };
        let Some(code) = Code::ALL.iter().map(|known| known.name()).find(|name| *name == code) else {
            return Err(format!("no finding has that code; {FORM}"));
        };
        let Some(target) = target else { return Ok(Self { code, target: None }) };
        let (kind, rest) = target.split_once('/').ok_or(FORM)?;
        let (path, cluster) = match rest.rsplit_once('@') {
            Some((path, cluster)) if kind != FILE => (path, Some(cluster.into())),
            _ => (rest, None),
        };
        Ok(Self { code, target: Some(AcceptedTarget { kind: kind.into(), path: path.into(), cluster }) })
    }
}

impl fmt::Display for Accepted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code)?;
        let Some(AcceptedTarget { kind, path, cluster }) = &self.target else { return Ok(()) };
        write!(f, ":{kind}/{path}")?;
        match cluster {
            Some(cluster) => write!(f, "@{cluster}"),
            None => Ok(()),
        }
    }
}

impl Accepted {
    /// The narrowest acceptance for one object. A key with no name stands for files that no deployer applies.
    pub fn exactly(code: Code, key: &ObjectKey, cluster: Option<&str>) -> Self {
        let target = AcceptedTarget {
            kind: key.kind_name().into(),
            path: path_of(key),
            cluster: cluster.map(Into::into),
        };
        Self { code: code.name(), target: (!key.name().is_empty()).then_some(target) }
    }

    /// The narrowest acceptance for a finding: of its object, or else of its file.
    pub fn of(finding: &Finding) -> Self {
        if let Some(key) = finding.key() {
            return Self::exactly(finding.code, &key, None);
        }
        let file = finding.place.as_ref().map(|place| AcceptedTarget {
            kind: FILE.into(),
            path: path_of_file(&place.file).into(),
            cluster: None,
        });
        Self { code: finding.code.name(), target: file }
    }

    pub fn code(&self) -> &'static str {
        self.code
    }

    /// The name of the accepted object. None if every finding of the code is accepted.
    pub fn name(&self) -> Option<&str> {
        self.target.as_ref()?.path.rsplit('/').next()
    }

    /// Whether the acceptance names this object in this cluster. It may leave out the namespace and the cluster.
    pub fn names(&self, key: &ObjectKey, cluster: Option<&str>) -> bool {
        let Some(target) = &self.target else { return false };
        let spellings = [key.kind_name().into(), key.kind().to_string()];
        let kind_matches = spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(&target.kind));
        let path_matches = target.path == key.name() || target.path == path_of(key);
        let cluster_matches = target.cluster.is_none() || target.cluster.as_deref() == cluster;
        kind_matches && path_matches && cluster_matches
    }

    pub fn covers(&self, finding: &Finding) -> bool {
        if finding.code.name() != self.code {
            return false;
        }
        let Some(target) = &self.target else { return true };
        match (finding.key(), &finding.place) {
            (Some(key), _) => self.names(&key, None),
            (None, Some(place)) => target.kind == FILE && path_of_file(&place.file) == target.path,
            (None, None) => false,
        }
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
    /// Turns the accepted findings into notes.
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
