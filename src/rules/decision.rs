//! What a rule concludes. Audit mode is one last step, applied after the verdict.

use crate::model::{
    cache::{Index, Unconfirmed},
    edit::Edit,
    object::SECRET,
    settings::Rule,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// `warn` tells the writer as well as the log.
    Repair {
        edits: Vec<Edit>,
        warn: bool,
    },
    Deny,
    Warn,
    /// A warning that a check could not be made, so the write passes unchecked.
    Unchecked,
    /// Only logged.
    Note,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub rule: Rule,
    /// The rule on whose behalf `rule` acts. If either is in audit mode, nothing happens.
    pub within: Option<Rule>,
    pub effect: Effect,
    /// Names the object and the parties. It can hold users' text, and must be escaped before it is printed.
    pub message: String,
    /// Audit mode holds the effect back.
    pub audited: bool,
    /// A denial that Helm must not take for "already gone".
    pub retry: bool,
}

impl Verdict {
    /// Whether this is a refused deletion that is answered with a 404. Helm takes that for "already gone" and
    /// finishes, where a 403 would leave Helm 4 in `uninstalling` for good.
    pub fn poses_as_not_found(&self) -> bool {
        self.effect == Effect::Deny && self.rule == Rule::DeleteGuard && !self.retry
    }

    pub fn edits(&self) -> &[Edit] {
        match &self.effect {
            Effect::Repair { edits, .. } => edits,
            _ => &[],
        }
    }

    /// The `outcome` label of the decisions metric.
    pub fn outcome(&self) -> &'static str {
        match (&self.effect, self.audited) {
            (Effect::Repair { .. }, false) => "repaired",
            (Effect::Repair { .. }, true) => "would_repair",
            (Effect::Deny, false) => "denied",
            (Effect::Deny, true) => "would_deny",
            (Effect::Warn | Effect::Unchecked, _) => "warned",
            (Effect::Note, _) => "noted",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub verdicts: Vec<Verdict>,
}

impl Decision {
    pub fn add(&mut self, rule: Rule, effect: Effect, message: String) -> &mut Self {
        self.verdicts.push(Verdict { rule, within: None, effect, message, audited: false, retry: false });
        self
    }

    /// Marks the latest verdict as made on behalf of `rule`.
    pub(super) fn within(&mut self, rule: Rule) {
        if let Some(verdict) = self.verdicts.last_mut() {
            verdict.within = Some(rule);
        }
    }

    /// Marks the latest verdict as a denial that must fail the operation, so that it is tried again.
    pub(super) fn retry(&mut self) {
        if let Some(verdict) = self.verdicts.last_mut() {
            verdict.retry = true;
        }
    }

    /// Denies if the evidence was confirmed against the API server, and only warns if not.
    pub(super) fn deny_if(&mut self, rule: Rule, confirmed: Result<(), Unconfirmed>, message: String) {
        match confirmed {
            Ok(()) => self.add(rule, Effect::Deny, message),
            Err(cause) => self.add(
                rule,
                Effect::Unchecked,
                format!("allowed, as this is unconfirmed ({cause}): {message}"),
            ),
        };
    }

    /// Releases other writers' fields along with a repair of the identity, if any are held.
    pub(super) fn free_fields(&mut self, write: &super::Write, within: Rule) {
        // With no manager at all, Helm's apply would credit every field to `before-first-apply`, and conflict.
        let is_new_and_empty =
            write.old.is_none() && write.object.is_some_and(|object| object.metadata.managers().is_empty());
        if !write.new.fields_held && !is_new_and_empty {
            return;
        }
        // A Secret's data stays held, so that Helm 4 stops at the conflict. Otherwise it would silently
        // put back a credential that was rotated.
        let has_secret_data =
            write.key.is(&SECRET) && write.object.is_none_or(|object| object.data.is_some());
        let (edit, fields) = if has_secret_data {
            (Edit::FreeFieldsButData, "its fields, except its data,")
        } else {
            (Edit::FreeFields, "its fields")
        };
        let message = format!("{}: release {fields} so that Helm 4 can apply the chart's values", write.key);
        self.add(Rule::FreeFields, Effect::Repair { edits: vec![edit], warn: false }, message).within(within);
    }

    /// Marks the verdicts that audit mode holds back. Backfill passes itself as `via`, since it can be audited too.
    pub fn with_mode(mut self, index: &Index, via: Option<Rule>) -> Self {
        for verdict in &mut self.verdicts {
            verdict.audited =
                [Some(verdict.rule), verdict.within, via].iter().flatten().any(|rule| index.audits(*rule));
        }
        self
    }

    pub fn enforced(&self) -> impl Iterator<Item = &Verdict> {
        self.verdicts.iter().filter(|verdict| !verdict.audited)
    }

    pub fn edits(&self) -> impl Iterator<Item = &Edit> {
        self.enforced().flat_map(Verdict::edits)
    }

    pub fn denials(&self) -> impl Iterator<Item = &Verdict> {
        self.enforced().filter(|verdict| verdict.effect == Effect::Deny)
    }

    pub fn denies(&self) -> bool {
        self.denials().next().is_some()
    }
}
