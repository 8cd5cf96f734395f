//! `titledeed adopt`: gives existing objects that no live release owns to a release.

use std::{collections::BTreeSet, path::Path, process::ExitCode};

use anyhow::{Context, ensure};
use clap::Args;

use super::{
    connection::Connection,
    flags,
    survey::{Live, Survey},
    title,
    write::{
        self, Consent, Plan,
        change::{self, Change, Free},
    },
};
use crate::{
    findings::Finding,
    object::Identity,
    rendered::{self, Role, Scopes},
};

#[derive(Args, Debug)]
pub struct Adopt {
    /// Output of `helm template` (- is standard input), or objects as KIND/NAME
    #[arg(required = true, value_name = "FILE|KIND/NAME")]
    inputs: Vec<String>,

    /// The release that gets the objects. It need not be installed
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    release: String,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    connection: Connection,
}

impl Adopt {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let is_file = |input: &&String| input.matches('/').count() != 1 || Path::new(input).exists();
        let (files, names): (Vec<_>, Vec<_>) = self.inputs.iter().partition(is_file);
        let mut rendered = Vec::new();
        for file in files {
            let objects = rendered::objects(rendered::read(Path::new(file))?)?;
            ensure!(!objects.is_empty(), "{file} holds no objects");
            rendered.extend(objects);
        }

        let mut survey = Survey::open(&self.connection, flags::default_settings()?).await?;
        let release = flags::release(&self.release, &survey.namespace)?;
        for name in &names {
            survey.resolve(name).with_context(|| format!("{name} is neither a file nor an object"))?;
        }
        let mut objects = write::named(&survey, names).await?;
        let scopes = Scopes::new(Some(&survey.api), &rendered);
        let ordinary = rendered.iter().filter(|object| object.role == Role::Ordinary);
        let mut keys: BTreeSet<_> =
            ordinary.map(|object| scopes.key(&object.entry, &release.namespace)).collect();
        objects.iter().for_each(|live| _ = keys.remove(&live.key));
        for live in survey.get_all(&Vec::from_iter(keys)).await {
            objects.extend(live?);
        }

        let mut plan = Plan::default();
        survey.load_around(&objects, [&release], &mut plan.report).await?;
        objects.into_iter().for_each(|live| consider(&survey, live, &release, &mut plan));
        plan.carry_out(&survey, &self.consent).await
    }
}

fn consider(survey: &Survey, live: Live, release: &Identity, plan: &mut Plan) {
    let Live { key, facts, .. } = &live;
    let is_its = facts.owner().as_ref() == Some(release);
    if is_its && survey.listers(key, Some(facts)).iter().any(|it| it.deployed && it.release == *release) {
        // Who holds its fields is now between Helm and them. This only finishes an interrupted write.
        return plan.changes.push(Change {
            live,
            prepare: Vec::new(),
            edits: Vec::new(),
            free: Free::Nobody,
        });
    }
    let taken = || {
        let (_, why) = survey.rival(&live, release)?;
        Some(
            Finding::on("other-owner", key, why)
                .owner(facts.annotated_release())
                .fix(survey.connection.commands().r#move(key, release)),
        )
    };
    if let Some(refusal) =
        write::untouchable(&live).or_else(|| survey.reserved_against(key, release)).or_else(taken)
    {
        return plan.report.add(refusal);
    }
    if let Some(former) = facts.annotated_release().filter(|former| former != release) {
        plan.report.note(format!(
            "release {former} has no record in this cluster, so its objects count as orphaned"
        ));
    }
    for lister in
        survey.listers(key, Some(facts)).iter().filter(|it| it.release != *release && !it.survives_uninstall)
    {
        plan.report.note(format!(
            "{key} is also listed by release {}, whose uninstall would delete it",
            lister.release
        ));
    }
    if !is_its {
        title::warn_of_risks(&live, release, &mut plan.report);
    }
    plan.changes.push(Change {
        live,
        prepare: Vec::new(),
        edits: change::identity(release),
        free: Free::ForHelm,
    });
}
