//! `titledeed adopt`: gives existing objects that no live release owns to a release.

use std::{path::Path, process::ExitCode};

use anyhow::{Context, ensure};
use clap::Args;

use super::{
    cluster_flags::ClusterFlags,
    consent::Consent,
    flags::{Accept, HelmVersion},
    rules::Rules,
};
use crate::{
    change::Plan,
    model::{manifest::Scopes, object::ReleaseId},
    system::manifests,
};

#[derive(Args, Debug)]
pub struct AdoptArgs {
    /// Output of `helm template` (- is standard input), or objects as KIND/NAME
    #[arg(required = true, value_name = "FILE|KIND/NAME")]
    inputs: Vec<String>,

    /// The release that gets the objects. It need not be installed
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    release: String,

    /// With manifests: the major version of Helm that will deploy them
    #[arg(long, value_enum, default_value = "4", value_name = "VERSION")]
    helm_version: HelmVersion,

    #[command(flatten)]
    accept: Accept,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    cluster_flags: ClusterFlags,
}

impl AdoptArgs {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let is_file = |input: &String| input.matches('/').count() != 1 || Path::new(input).exists();
        let (files, names): (Vec<_>, Vec<_>) = self.inputs.into_iter().partition(is_file);
        let mut objects = Vec::new();
        for file in files {
            let in_file = manifests::manifest(manifests::read(Path::new(&file))?)?;
            ensure!(!in_file.is_empty(), "{file} holds no objects");
            objects.extend(in_file);
        }

        let mut reader = Rules::default().open(&self.cluster_flags.connection()?).await?;
        let release = ReleaseId::named(&self.release, &reader.namespace)?;
        for name in &names {
            reader.resolve(name).with_context(|| format!("{name} is neither a file nor an object"))?;
        }
        let named = reader.read_named(&names).await?;
        Scopes::resolve_all(&reader.api.discovery(), &release.namespace, &mut objects);
        let mut plan =
            Plan::adopting(&mut reader, &release, named, objects, self.helm_version.into()).await?;
        self.accept.apply(&mut plan.report);
        self.consent.carry_out(plan, &mut reader, ()).await
    }
}
