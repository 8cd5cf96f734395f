//! Findings that the user knows of and accepts. They become notes.

use std::str::FromStr;

use super::{Code, Finding, Report};
use crate::model::{manifest, object::ObjectKey};

/// `CODE` or `CODE:KIND/NAME`.
#[derive(Clone, Debug)]
pub struct Accepted {
    code: &'static str,
    object: Option<(String, String)>,
}

impl FromStr for Accepted {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "expected CODE or CODE:KIND/NAME, such as orphaned:ConfigMap/settings";
        let (code, object) =
            text.trim().split_once(':').map_or((text.trim(), None), |(code, it)| (code, Some(it)));
        let mut names = Code::ALL.iter().map(|known| known.name());
        let code =
            names.find(|name| *name == code).ok_or_else(|| format!("no finding has that code; {FORM}"))?;
        let object = object.map(|object| object.split_once('/').ok_or(FORM)).transpose()?;
        Ok(Self { code, object: object.map(|(kind, name)| (kind.into(), name.into())) })
    }
}

impl Accepted {
    pub fn covers(&self, finding: &Finding) -> bool {
        let is_its_object = |(kind, name): &(String, String)| {
            finding.object.as_ref().is_some_and(|object| {
                let spellings = [object.kind.clone(), format!("{}.{}", object.kind, object.group)];
                object.name == *name && spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(kind))
            })
        };
        finding.code.name() == self.code && self.object.as_ref().is_none_or(is_its_object)
    }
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
