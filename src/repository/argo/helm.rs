//! The values and flags with which Argo CD renders a chart.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::{
    model::document::Document,
    repository::{
        build_inputs::BuildInputs,
        chart::{Chart, ChartOrigin},
        glob,
        memo::digest,
        tree::Tree,
        values,
    },
};

struct ValuesReader<'a> {
    tree: &'a Tree,
    application: &'a Document,
    source: &'a Document,
    /// The chart's repository and folder, unless Helm pulls it.
    home: Option<(&'a Tree, &'a Path)>,
    inputs: &'a mut BuildInputs,
}

pub fn add_chart(
    tree: &Tree,
    application: &Document,
    source: &Document,
    origin: ChartOrigin,
    home: Option<(&Tree, &Path)>,
    inputs: &mut BuildInputs,
) -> anyhow::Result<()> {
    let or = |field, usual| {
        Some(source.text(field)).filter(|text| !text.is_empty()).unwrap_or(application.text(usual))
    };
    let release = or("/helm/releaseName", "/metadata/name");
    let namespace = or("/helm/namespace", "/spec/destination/namespace");
    let mut chart = Chart::new(tree, origin, release, namespace, &application.place);
    chart.includes_crds = source.at("/helm/skipCrds") != true;
    chart.flags.extend(
        source.items("/helm/apiVersions").map(|version| format!("--api-versions={}", version.text(""))),
    );
    let kube_version = source.text("/helm/kubeVersion");
    if !kube_version.is_empty() {
        chart.flags.push(format!("--kube-version={kube_version}"));
    }
    let mut reader = ValuesReader { tree, application, source, home, inputs };
    reader.add_value_files(&mut chart)?;
    let inline = match source.at("/helm/valuesObject") {
        Value::Null => {
            values::all_documents(source.text("/helm/values")).context("its values are not YAML")?
        }
        values => values.clone(),
    };
    values::merge(&mut chart.values, &inline);
    reader.add_parameters(&mut chart)?;
    inputs.render(chart);
    Ok(())
}

impl ValuesReader<'_> {
    fn add_value_files(&mut self, chart: &mut Chart) -> anyhow::Result<()> {
        let mut listed = Vec::new();
        for item in self.source.items("/helm/valueFiles") {
            // helm-secrets decrypts `secrets://FILE` and `secrets+age-import://KEY?FILE`.
            let name = match item.text("").split_once("://") {
                Some((scheme, rest)) => {
                    ensure!(
                        scheme.starts_with("secrets") && !rest.contains("://"),
                        "a file of its values is remote"
                    );
                    rest.rsplit('?').next().unwrap_or(rest)
                }
                None => item.text(""),
            };
            let Some((tree, files)) = self.locate(name)? else {
                chart.value_files.push(self.with_variables(name));
                continue;
            };
            let may_be_missing = self.source.at("/helm/ignoreMissingValueFiles") == true;
            ensure!(may_be_missing || !files.is_empty(), "its file of values {name} does not exist");
            listed.extend(files.into_iter().map(|file| (tree.clone(), file, glob::is_pattern(name))));
        }
        // A file counts once, and where it is named rather than where a pattern matches it.
        let mut taken: Vec<&PathBuf> = Vec::new();
        for (tree, file, is_by_pattern) in &listed {
            let is_named = listed.iter().any(|(_, other, is_by_pattern)| other == file && !is_by_pattern);
            if taken.contains(&file) || (*is_by_pattern && is_named) {
                continue;
            }
            taken.push(file);
            let name = tree.name(file);
            let mut more =
                values::all_documents(&tree.text(file)?).with_context(|| format!("{name} is not YAML"))?;
            if more.as_object_mut().is_some_and(|fields| fields.remove("sops").is_some()) {
                let switches = values::stand_in_for_encrypted(&mut more);
                self.inputs
                    .opaque
                    .insert(format!("the encrypted booleans and numbers of {name}"), digest(switches));
            }
            values::merge(&mut chart.values, &more);
            self.inputs.other_paths.push(file.clone());
        }
        Ok(())
    }

    fn add_parameters(&mut self, chart: &mut Chart) -> anyhow::Result<()> {
        for parameter in self.source.items("/helm/parameters") {
            let flag = if parameter.at("/forceString") == true { "set-string" } else { "set" };
            let value = self.with_variables(parameter.text("/value"));
            let value =
                if value.starts_with('{') { value } else { value.replace("\\,", ",").replace(',', "\\,") };
            chart.flags.push(format!("--{flag}={}={value}", parameter.text("/name")));
        }
        for parameter in self.source.items("/helm/fileParameters") {
            let name = parameter.text("/path");
            let (tree, files) =
                self.locate(name)?.context("a fileParameter names a file of a pulled chart")?;
            let file =
                files.first().with_context(|| format!("the file {name} of a parameter does not exist"))?;
            let path = values::path(parameter.text("/name"))
                .context("a fileParameter's name is no path of a value")?;
            let content = tree.bytes(file).unwrap_or_default();
            values::set(&mut chart.values, &path, String::from_utf8_lossy(&content).into());
            self.inputs.other_paths.push(file.clone());
        }
        Ok(())
    }

    /// The files that a name or a pattern stands for. None if they are those of a chart that Helm pulls.
    fn locate(&mut self, name: &str) -> anyhow::Result<Option<(Tree, Vec<PathBuf>)>> {
        let lent = name.strip_prefix('$').and_then(|name| name.split_once('/')).and_then(|(alias, path)| {
            let mut sources = super::sources(self.application).into_iter();
            Some((sources.find(|source| source.text("/ref") == alias)?, path))
        });
        let (tree, path) = match (lent, self.home) {
            (Some((lender, path)), _) => {
                let path = self.with_variables(path);
                // A file that may be missing cannot tell whose repository this is, but its top folder can.
                let top = path.trim_start_matches(['.', '/']).split('/').next().unwrap_or_default();
                (super::open(self.tree, &lender, top, self.inputs)?, PathBuf::from(path))
            }
            (None, Some((tree, folder))) => {
                (tree.clone(), tree.relative(folder).join(self.with_variables(name)))
            }
            (None, None) => return Ok(None),
        };
        let path = glob::normal(&path).to_string_lossy().into_owned();
        let mut files = vec![tree.root.join(&path)];
        if glob::is_pattern(&path) {
            let matcher = glob::by_folder(&path)?;
            let start = tree.root.join(glob::fixed_start(&path));
            let candidates = tree.entries_under(&start).map(|(file, _)| file);
            files = candidates.filter(|file| matcher.is_match(tree.relative(file))).cloned().collect();
        }
        let files =
            files.iter().filter_map(|file| tree.resolve(file)).filter(|file| file.is_file()).collect();
        Ok(Some((tree, files)))
    }

    /// Inserts Argo CD's build variables, written as `$NAME` or `${NAME}`. One that it does not set is empty.
    fn with_variables(&self, text: &str) -> String {
        let mut result = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            result.push_str(before);
            let length = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len());
            let braced = after.strip_prefix('{').and_then(|inner| inner.split_once('}'));
            let (name, later) = braced.unwrap_or(after.split_at(length));
            if name.is_empty() {
                result.push('$');
                rest = later.strip_prefix('$').unwrap_or(later);
            } else {
                result.push_str(self.variable(name));
                rest = later;
            }
        }
        result + rest
    }

    fn variable(&self, name: &str) -> &str {
        match name.strip_prefix("ARGOCD_APP_").unwrap_or_default() {
            "NAME" => self.application.text("/metadata/name"),
            "NAMESPACE" => self.application.text("/spec/destination/namespace"),
            "PROJECT_NAME" => self.application.text("/spec/project"),
            "SOURCE_PATH" => self.source.text("/path"),
            "SOURCE_REPO_URL" => self.source.text("/repoURL"),
            "SOURCE_TARGET_REVISION" => self.source.text("/targetRevision"),
            "REVISION" | "REVISION_SHORT" | "REVISION_SHORT_8" => "revision",
            _ => "",
        }
    }
}
