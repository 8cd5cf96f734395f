//! Says what one deployer deletes, as a finding or a note.

use super::{Deployer, Merge};
use crate::{
    findings::{Code, Finding, Report},
    model::{
        entry::is_unknown,
        gitops::Tool,
        names,
        object::{Kind, Live, ObjectKey},
        text::listed_up_to,
    },
};

/// Starts a line of a commit message that accepts findings, as `--accept` does.
pub const TRAILER: &str = "Titledeed-Accept:";

/// How many objects a message names before it only counts them.
const MAX_NAMED: usize = 4;

/// Deleting one of these deletes objects that we do not work out.
const OTHER_DEPLOYERS: [Kind; 2] =
    [Kind::known("fluxcd.controlplane.io", "ResourceSet"), Kind::known("helm.cattle.io", "HelmChart")];

pub struct Story {
    /// What the commit does, as a sentence.
    pub what: String,
    /// The commits that do the same job safely, if it takes more than marking the objects.
    pub way_out: Option<String>,
    /// Nobody asked for the deployer's deletion.
    pub is_side_effect: bool,
}

pub struct Loss<'a> {
    pub old: &'a Deployer,
    pub new: Option<&'a Deployer>,
    pub story: Story,
    pub deleted: Vec<&'a ObjectKey>,
    /// Those of `deleted` that another deployer lists afterwards.
    pub takers: Vec<(&'a ObjectKey, &'a Deployer)>,
}

impl<'a> Loss<'a> {
    pub fn new(old: &'a Deployer, new: Option<&'a Deployer>, story: Story) -> Self {
        Self { old, new, story, deleted: Vec::new(), takers: Vec::new() }
    }

    pub fn way_out(&self, what: &str) -> String {
        self.story.way_out.clone().unwrap_or_else(|| self.old.sparing_commit(what))
    }

    fn data(&self) -> Vec<&'a ObjectKey> {
        let holds_data = |key: &&ObjectKey| {
            let live = || Live::new((*key).clone(), self.old.objects.get(key)?.json().into()).ok();
            key.holds_data() || live().is_some_and(|live| live.holds_data())
        };
        self.deleted.iter().copied().filter(holds_data).collect()
    }

    /// The story, and the release if it is uninstalled.
    fn cause(&self) -> String {
        match self.old.release().filter(|_| self.new.is_none() || self.story.is_side_effect) {
            Some(release) => format!("{}, so Flux uninstalls release {}", self.story.what, release.release()),
            None => self.story.what.clone(),
        }
    }

    fn is_needless_uninstall(&self) -> bool {
        self.story.is_side_effect && self.old.tool == Tool::HelmRelease
    }

    pub fn tell(&self, result: &mut Merge) {
        let (cause, data) = (self.cause(), self.data());
        let named = |keys: &[&ObjectKey]| listed_up_to(MAX_NAMED, keys);
        let them = |keys: &[&ObjectKey]| if keys.len() == 1 { "it" } else { "them" };
        // A release's successor is in the story already.
        let takers: Vec<_> = self.takers.iter().filter(|_| !self.is_needless_uninstall()).collect();
        let lost = |keys: &[&ObjectKey]| {
            let taker = takers.iter().find(|(key, _)| keys.contains(key));
            let aside = taker.map(|(key, taker)| {
                format!(
                    ", although {} now deploys {}",
                    taker.name,
                    if keys.len() == 1 { "it".into() } else { key.to_string() }
                )
            });
            let verb = if aside.is_some() { "can delete" } else { "deletes" };
            let (aside, them) = (aside.unwrap_or_default(), them(keys));
            format!("{cause}. That {verb} {}{aside}. To keep {them}, {}.", named(keys), self.way_out(them))
        };
        let is_vague = |key: &ObjectKey| is_unknown(key.name()) || is_unknown(key.namespace());
        // A name may only have moved into a variable, or out of one.
        let may_stay = |key: &&ObjectKey| {
            let added = self
                .new
                .iter()
                .flat_map(|new| new.objects.keys())
                .filter(|it| !self.old.objects.contains_key(it));
            added.filter(|it| it.is(&key.kind())).any(|it| is_vague(key) || is_vague(it))
        };
        let stranded: Vec<_> =
            takers.iter().filter(|(_, taker)| !taker.heals()).map(|(key, _)| *key).collect();
        if !data.is_empty() && data.iter().all(may_stay) {
            self.doubt(&format!("a variable of unknown value decides the name of {}", named(&data)), result);
        } else if !data.is_empty() {
            self.add(Code::DeletesData, lost(&data), &mut result.report);
        } else if self.is_needless_uninstall() {
            let message = format!("{cause} and installs it anew. To avoid that, {}.", self.way_out("it"));
            self.add(Code::ReleaseTarget, message, &mut result.report);
        } else if !stranded.is_empty() {
            self.add(Code::FormerOwnerDeletes, lost(&stranded), &mut result.report);
        } else if !self.deleted.is_empty() {
            result.report.note(format!("{cause}. That deletes {}.", named(&self.deleted)));
        }
        if let Some(key) = self
            .deleted
            .iter()
            .find(|key| Tool::of(&key.kind()).is_some() || OTHER_DEPLOYERS.iter().any(|kind| key.is(kind)))
        {
            self.doubt(&format!("{key} was not followed"), result);
        }
    }

    /// For a deployer of whose objects only some are known, because of `gap`.
    pub fn tell_or_doubt(&self, gap: &str, result: &mut Merge) {
        if !self.data().is_empty() {
            return self.tell(result);
        }
        if self.is_needless_uninstall() {
            let (cause, way_out) = (self.cause(), self.way_out("it"));
            let message = format!("{cause}. That may delete data, since {gap}. To avoid it, {way_out}.");
            return self.add(Code::ReleaseTarget, message, &mut result.report);
        }
        self.doubt(gap, result);
    }

    pub fn doubt(&self, gap: &str, result: &mut Merge) {
        let message = format!("{}. What that deletes is not known, since {gap}.", self.cause());
        self.add(Code::DeletesData, message, &mut result.doubts);
    }

    fn add(&self, code: Code, message: String, report: &mut Report) {
        let definitions =
            || [self.new, Some(self.old)].into_iter().flatten().filter_map(|it| it.definition.as_ref());
        let first_object = || self.old.objects.get(self.data().first().or(self.deleted.first())?);
        let subject = definitions().next().or_else(first_object);
        let lists_code = |codes: &str| codes.split(',').any(|listed| listed.trim() == code.name());
        if definitions().chain(subject).any(|it| lists_code(it.annotation(names::ACCEPT))) {
            return report.note(format!("accepted {code}: {message}"));
        }
        let key = subject.map(|subject| subject.key("", |_| None));
        let object =
            key.as_ref().map(|key| format!(":{}/{}", key.kind_name(), key.name())).unwrap_or_default();
        // The webhook refuses such an edit too, and sees no commit message.
        let how = match code == Code::DeletesData && self.is_needless_uninstall() && self.new.is_some() {
            true => format!("annotate the HelmRelease `{}: {code}`", names::ACCEPT),
            false => format!("put `{TRAILER} {code}{object}` in a commit message"),
        };
        let finding = Finding::new(code, format!("{message} To accept the loss, {how}."));
        report.add(match key.zip(subject) {
            Some((key, subject)) => finding.about(&key).at(&subject.place),
            None => finding,
        });
    }
}
