//! The chart and the values of a Flux HelmRelease.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::{
    build_inputs::BuildInputs,
    chart::{Chart, ChartOrigin, Defaults, RemoteChart},
    glob,
    referenced::without_hash,
    source::{self, SourceKey, SourceResolver},
    tree::{self, Tree},
    values::{self, PathStep, STAND_IN},
};
use crate::{
    model::{
        document::Document,
        object::{Kind, Live},
    },
    simulate::Incomplete,
};

struct Resolver<'a> {
    sources: SourceResolver<'a>,
    release: &'a Document,
    inputs: BuildInputs,
    has_secret: bool,
    lacks_values: bool,
}

pub fn build_inputs(sources: SourceResolver, release: &Document) -> BuildInputs {
    let inputs =
        BuildInputs { metadata: release.at("/spec/commonMetadata").clone(), ..BuildInputs::default() };
    let mut resolver = Resolver { sources, release, inputs, has_secret: false, lacks_values: false };
    let chart = resolver.chart();
    let mut inputs = resolver.inputs;
    match chart {
        Ok(chart) => {
            inputs.namespace.clone_from(&chart.namespace);
            inputs.render(chart);
        }
        Err(cause) => {
            inputs.ready.mark_incomplete(Incomplete::Unrendered, format!("{cause:#}"));
            for name in ["chart", "chartRef", "values", "valuesFrom", "postRenderers"] {
                inputs.depend_on(release.at(&format!("/spec/{name}")));
            }
        }
    }
    inputs
}

impl Resolver<'_> {
    fn chart(&mut self) -> anyhow::Result<Chart> {
        let release = self.release;
        // Read both before returning an error, so that the digest of the inputs covers both.
        let values = self.values();
        let chart = self.chart_without_values();
        let values = values?;
        let chart = chart?;
        let spec = Live::new(release.key("default", |_| None), release.json().into())?.facts.helm_release;
        let spec = spec.context("it is no HelmRelease")?;
        let renderers = release.items("/spec/postRenderers");
        let patches = renderers.map(|renderer| renderer.at("/kustomize/patches").clone());
        Ok(Chart {
            release: spec.target.release_name.to_string(),
            namespace: spec.release_namespace.to_string(),
            values,
            patches: patches.filter(Value::is_array).collect(),
            patches_hooks: release.text("/spec/postRenderStrategy") != "nohooks",
            has_secret: self.has_secret,
            lacks_values: self.lacks_values,
            ..chart
        })
    }

    fn new_chart(&self, origin: ChartOrigin) -> Chart {
        Chart::new(self.sources.tree, origin, "", "", &self.release.place)
    }

    fn source<'a>(
        &mut self,
        sources: SourceResolver<'a>,
        reference: &SourceKey,
    ) -> anyhow::Result<&'a Document> {
        let source = sources.find(reference, &mut self.inputs)?;
        // If the chart cannot be had, a change of its source still counts as a change.
        self.inputs.depend_on(source::artifact_settings(source));
        Ok(source)
    }

    fn chart_without_values(&mut self) -> anyhow::Result<Chart> {
        if self.release.at("/spec/chartRef").is_null() {
            return self.helm_chart(self.release, "/spec/chart/spec");
        }
        let reference = SourceKey::of(self.release, "/spec/chartRef");
        let origin = match reference.kind {
            "HelmChart" => {
                let chart = self.source(self.sources, &reference)?;
                self.inputs.depend_on(
                    ["chart", "version", "valuesFiles"].map(|name| chart.at(&format!("/spec/{name}"))),
                );
                return self.helm_chart(chart, "/spec");
            }
            "OCIRepository" => artifact(self.source(self.sources, &reference)?),
            "ExternalArtifact" => {
                let (tree, folder) = self.sources.generated(&reference, None, &mut self.inputs)?;
                self.local(&tree, &folder)?
            }
            other => bail!("its chart comes from a {other}"),
        };
        Ok(self.new_chart(origin))
    }

    fn local(&mut self, tree: &Tree, folder: &Path) -> anyhow::Result<ChartOrigin> {
        ChartOrigin::folder(tree, folder).inspect_err(|_| self.inputs.depend_on_folder(tree, folder))
    }

    /// Reads the chart from a HelmChart's spec. `spec` is the JSON pointer to that spec in the object `of`.
    fn helm_chart(&mut self, of: &Document, spec: &str) -> anyhow::Result<Chart> {
        let field = |name: &str| of.text(&format!("{spec}/{name}"));
        let reference = SourceKey::of(of, &format!("{spec}/sourceRef"));
        let names: Vec<_> =
            of.items(&format!("{spec}/valuesFiles")).map(|file| file.text("").to_owned()).collect();
        let may_be_missing = of.at(&format!("{spec}/ignoreMissingValuesFiles")) == true;
        if reference.kind == "HelmRepository" {
            let repository = self.source(self.sources, &reference)?;
            let mut remote = RemoteChart::new(repository.text("/spec/url"), field("chart"), field("version"));
            remote.plain_http = repository.at("/spec/insecure") == true;
            let defaults = if names.is_empty() { Defaults::Own } else { Defaults::Files(names) };
            return Ok(Chart { defaults, ..self.new_chart(ChartOrigin::Remote(remote)) });
        }
        // In a Git repository, the files of values start at its top.
        let own = self.sources.tree;
        let paths: Vec<_> = names.iter().map(|name| glob::normal(Path::new(name))).collect();
        let (tree, folder) = self.sources.folder(&reference, field("chart"), &mut self.inputs)?;
        let mut chart = self.local(&tree, &folder).map(|origin| self.new_chart(origin))?;
        let mut defaults = Value::Null;
        let mut fault = None;
        for path in &paths {
            let Some(file) = tree.resolve(&tree.root.join(path)) else {
                fault = fault.or((!may_be_missing).then(|| format!("{} does not exist", path.display())));
                continue;
            };
            let text = tree.text(&file)?;
            self.inputs.depend_on(&text);
            self.inputs.other_paths.push(file);
            match values::first_document(&text) {
                Some(more) if defaults.is_null() => {
                    defaults = more.as_object().cloned().unwrap_or_default().into()
                }
                Some(more) => values::merge(&mut defaults, &more),
                None => fault = Some(format!("{} is not YAML", path.display())),
            }
        }
        if let Some(fault) = fault {
            self.inputs.depend_on(&chart.origin);
            bail!(fault);
        }
        if !defaults.is_null() {
            chart.defaults = Defaults::Given(defaults);
        }
        if field("reconcileStrategy") != "Revision" && tree.root == own.root {
            chart.built_by_version = Some(tree.relative(&folder).into());
        }
        Ok(chart)
    }

    fn values(&mut self) -> anyhow::Result<Value> {
        let mut inline = self.release.at("/spec/values").clone();
        let mut merged = json!({});
        let texts: Vec<_> =
            self.release.items("/spec/valuesFrom").map(|from| (self.text_of(&from), from)).collect();
        for (text, reference) in texts {
            let Some(text) = text else { continue };
            let name = reference.text("/name");
            let target = reference.text("/targetPath");
            if target.is_empty() {
                let more = values::first_document(&text)
                    .with_context(|| format!("the values in {name} are not YAML"))?;
                values::merge(&mut merged, &more);
                continue;
            }
            let path = values::path(target).with_context(|| format!("{target} is no path of a value"))?;
            let value = if reference.at("/literal") == true { text.into() } else { values::typed(&text) };
            if beats_inline(&path, &merged, &inline) {
                values::set(&mut inline, &path, value.clone());
            }
            values::merge(&mut merged, &inline);
            values::set(&mut merged, &path, value);
        }
        values::merge(&mut merged, &inline);
        ensure!(inline.is_object() || inline.is_null(), "its values are not a map");
        Ok(merged)
    }

    /// What an item of `valuesFrom` refers to, or a stand-in for one value. None if it is left out.
    fn text_of(&mut self, reference: &Document) -> Option<String> {
        let namespace = self.release.text("/metadata/namespace");
        let key = Kind::new("", reference.text("/kind")).key(namespace, reference.text("/name"));
        let holder =
            self.sources.referenced.get(self.sources.cluster, key.kind_name(), namespace, key.name());
        let name =
            Some(reference.text("/valuesKey")).filter(|name| !name.is_empty()).unwrap_or("values.yaml");
        let text = holder
            .filter(|holder| !tree::is_encrypted(holder))
            .and_then(|holder| values::text_in(holder, name));
        self.inputs.depend_on((&key, &text));
        if text.is_some() {
            self.has_secret |= key.kind_name() == "Secret";
            return text;
        }
        self.inputs.missing.push(key.clone());
        if holder.is_none() && reference.at("/optional") == true {
            return None;
        }
        // SOPS's checksum changes with the values, so that an edit of encrypted values counts as a change.
        self.inputs.depend_on(holder.map(|holder| holder.at("/sops/mac")));
        if !reference.text("/targetPath").is_empty() {
            return Some(STAND_IN.into());
        }
        let release = self.release.key("", |_| None);
        let note = format!("left out: the values of {release} in {key}, which the repository does not show");
        self.inputs.ready.report.note(note);
        // A generator's hash in the name changes with the content, as when a password is rotated.
        let stem = Kind::new("", key.kind_name()).key(namespace, without_hash(key.name()));
        self.inputs.opaque.insert(format!("the values in {stem}"), 0);
        self.lacks_values = true;
        None
    }
}

/// Whether a value with a `targetPath` wins over the inline value at that path. Flux's documentation says that it
/// always does. In helm-controller it does only by way of a map that the two share, which is one that the inline
/// values have and the `earlier` ones lack.
fn beats_inline(path: &[PathStep], earlier: &Value, inline: &Value) -> bool {
    let mut earlier = earlier;
    let mut inline = inline;
    for step in path.split_last().map_or(&[][..], |(_, parents)| parents) {
        let PathStep::Key(key) = step else { return false };
        match (inline.get(key), earlier.get(key)) {
            (Some(own @ Value::Object(_)), Some(other @ Value::Object(_))) => {
                (inline, earlier) = (own, other)
            }
            (own, _) => return own.is_some_and(|own| own.is_object() || own.is_array()),
        }
    }
    false
}

/// The chart that an OCIRepository points to.
fn artifact(repository: &Document) -> ChartOrigin {
    let [digest, range, tag] =
        ["digest", "semver", "tag"].map(|field| repository.text(&format!("/spec/ref/{field}")));
    let url = repository.text("/spec/url");
    let mut remote = match (digest, range) {
        ("", "") => RemoteChart::new(url, "", tag),
        ("", range) => RemoteChart::new(url, "", range),
        (digest, _) => RemoteChart::new(&format!("{url}@{digest}"), "", ""),
    };
    remote.plain_http = repository.at("/spec/insecure") == true;
    ChartOrigin::Remote(remote)
}
