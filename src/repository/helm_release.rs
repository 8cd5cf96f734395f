//! The chart and the values of a Flux HelmRelease.

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    chart::{self, Chart, Origin, Remote},
    known::Known,
    memo::digest,
    recipe::Recipe,
    source,
    tree::{self, Tree},
};
use crate::{
    assess::merge::Gap,
    model::{
        entry::Entry,
        object::{Kind, Live},
    },
};

struct Resolver<'a> {
    tree: &'a Tree,
    cluster: &'a str,
    known: &'a Known,
    /// The sources of the whole repository, for a HelmRelease whose own set lacks its source.
    sources: Option<&'a Known>,
    recipe: Recipe,
}

pub fn recipe(tree: &Tree, release: &Entry, cluster: &str, known: &Known, sources: Option<&Known>) -> Recipe {
    let recipe = Recipe { metadata: release.at("/spec/commonMetadata").clone(), ..Recipe::default() };
    let mut resolver = Resolver { tree, cluster, known, sources, recipe };
    let (chart, mut recipe) = (resolver.chart(release), resolver.recipe);
    match chart {
        Ok(chart) => {
            recipe.namespace.clone_from(&chart.namespace);
            recipe.charts.push(chart);
        }
        Err(cause) => {
            recipe.ready.lacks(Gap::Unrendered, format!("{cause:#}"));
            let inputs = ["chart", "chartRef", "values", "valuesFrom", "postRenderers"]
                .map(|it| release.at(&format!("/spec/{it}")));
            recipe.settings = digest((inputs, &recipe.settings)).into();
        }
    }
    recipe
}

impl<'a> Resolver<'a> {
    fn chart(&mut self, release: &Entry) -> anyhow::Result<Chart> {
        let spec = Live::new(release.key("default", |_| None), release.json().into())?.facts.helm_release;
        let spec = spec.context("it is no HelmRelease")?;
        let mut values = json!({});
        for reference in release.items("/spec/valuesFrom") {
            chart::merge(&mut values, &self.values_from(release, &reference)?);
        }
        chart::merge(&mut values, release.at("/spec/values"));
        self.recipe.settings = digest((&values, &self.recipe.settings)).into();
        let (origin, files) = match release.at("/spec/chartRef") {
            Value::Null => self.origin(release, "/spec/chart/spec")?,
            _ => match self.source(release, "/spec/chartRef")? {
                source if source.text("/kind") == "HelmChart" => self.origin(source, "/spec")?,
                source if source.text("/kind") == "OCIRepository" => (artifact(source), Vec::new()),
                _ => bail!("its chart is an artifact that the cluster makes"),
            },
        };
        let mut chart =
            Chart::new(origin, &spec.target.release_name, &spec.release_namespace, &release.place);
        for file in files {
            // In a Git repository they start at its top.
            let text =
                self.tree.resolve(&self.tree.root.join(&file)).and_then(|path| self.tree.text(&path).ok());
            match text.filter(|_| matches!(chart.origin, Origin::Folder(_))) {
                Some(text) => chart::merge(
                    &mut chart.values,
                    &chart::values(&text).with_context(|| format!("{file} is not YAML"))?,
                ),
                None => chart.value_files.push(file),
            }
        }
        chart::merge(&mut chart.values, &values);
        let patches =
            release.items("/spec/postRenderers").map(|renderer| renderer.at("/kustomize/patches").clone());
        Ok(Chart { patches: patches.filter(Value::is_array).collect(), ..chart })
    }

    /// The source that the reference at `pointer` names.
    fn source(&mut self, of: &Entry, pointer: &str) -> anyhow::Result<&'a Entry> {
        let [kind, namespace, name] =
            ["kind", "namespace", "name"].map(|field| of.text(&format!("{pointer}/{field}")));
        let namespace = if namespace.is_empty() { of.text("/metadata/namespace") } else { namespace };
        let mut anywhere = [self.known].into_iter().chain(self.sources);
        let found = self
            .known
            .get(self.cluster, kind, namespace, name)
            .or_else(|| anywhere.find_map(|it| it.named(kind, name)));
        let key = Kind::new("source.toolkit.fluxcd.io", kind).key(namespace, name);
        self.recipe.missing.extend(found.is_none().then(|| key.clone()));
        // If the chart cannot be had, a change of its source still counts as a change.
        self.recipe.settings =
            digest((found.map(|it| [it.at("/spec/url"), it.at("/spec/ref")]), &self.recipe.settings)).into();
        found.with_context(|| format!("{key} is not in the repository"))
    }

    /// From the spec of a HelmChart, with its values files.
    fn origin(&mut self, of: &Entry, spec: &str) -> anyhow::Result<(Origin, Vec<String>)> {
        let field = |name: &str| of.text(&format!("{spec}/{name}"));
        let origin = if field("sourceRef/kind") == "HelmRepository" {
            let repository = self.source(of, &format!("{spec}/sourceRef"))?;
            let mut remote = Remote::new(repository.text("/spec/url"), field("chart"), field("version"));
            remote.plain_http = repository.at("/spec/insecure") == true;
            Origin::Remote(remote)
        } else {
            let folder = source::folder(
                self.tree,
                field("sourceRef/kind"),
                field("sourceRef/name"),
                field("chart"),
                self.known,
            );
            if folder.is_none() {
                self.source(of, &format!("{spec}/sourceRef")).ok();
            }
            Origin::folder(self.tree, &folder.context("its chart is not in this repository")?)?
        };
        Ok((origin, of.items(&format!("{spec}/valuesFiles")).map(|file| file.text("").into()).collect()))
    }

    fn values_from(&mut self, release: &Entry, reference: &Entry) -> anyhow::Result<Value> {
        let key = Kind::new("", reference.text("/kind"))
            .key(release.text("/metadata/namespace"), reference.text("/name"));
        let holder = self.known.get(self.cluster, key.kind_name(), key.namespace(), key.name());
        let name =
            Some(reference.text("/valuesKey")).filter(|name| !name.is_empty()).unwrap_or("values.yaml");
        let text = holder.filter(|holder| !tree::is_encrypted(holder)).and_then(|holder| {
            let under = |map| holder.at(map).get(name)?.as_str();
            match (key.kind_name(), under("/stringData")) {
                ("Secret", None) => {
                    String::from_utf8(BASE64_STANDARD.decode(under("/data")?.replace('\n', "")).ok()?).ok()
                }
                (_, text) => text.or(under("/data")).map(String::from),
            }
        });
        let Some(text) = text else {
            if holder.is_some() || reference.at("/optional") != true {
                let release = release.key("", |_| None);
                self.recipe.ready.report.note(format!(
                    "left out: the values of {release} in {key}, which the repository does not show"
                ));
            }
            // So that a change of encrypted values is at least mentioned.
            self.recipe.settings =
                digest((&key, holder.map(|it| it.at("/sops/mac")), &self.recipe.settings)).into();
            self.recipe.missing.push(key);
            return Ok(Value::Null);
        };
        match reference.text("/targetPath") {
            "" => chart::values(&text).with_context(|| format!("{name} in {key} is not YAML")),
            // As with `helm --set`.
            path => {
                let value =
                    serde_json::from_str(&text).ok().filter(|it: &Value| it.is_boolean() || it.is_i64());
                let path = path.replace("\\.", "\0");
                Ok(path.rsplit('.').fold(
                    value.unwrap_or(text.into()),
                    |value, name| json!({name.replace('\0', "."): value}),
                ))
            }
        }
    }
}

/// The chart that an OCIRepository points to.
fn artifact(repository: &Entry) -> Origin {
    let [digest, range, tag] =
        ["digest", "semver", "tag"].map(|field| repository.text(&format!("/spec/ref/{field}")));
    let url = repository.text("/spec/url");
    let mut remote = match (digest, range) {
        ("", "") => Remote::new(url, "", tag),
        ("", range) => Remote::new(url, "", range),
        (digest, _) => Remote::new(&format!("{url}@{digest}"), "", ""),
    };
    remote.plain_http = repository.at("/spec/insecure") == true;
    Origin::Remote(remote)
}
