//! Temporary charts, and rendering titledeed's own.

use std::{collections::BTreeMap, fs, sync::Mutex};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{NAMESPACE, Output, command, run};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Helm {
    V3,
    V4,
}

impl Helm {
    pub const BOTH: [Self; 2] = [Self::V3, Self::V4];

    pub fn program(self) -> &'static str {
        match self {
            Self::V3 => "helm3",
            Self::V4 => "helm4",
        }
    }
}

/// A chart whose templates are the given objects.
pub struct Chart(TempDir);

impl Chart {
    pub fn new(objects: &[Value]) -> Self {
        let folder = TempDir::new().unwrap();
        let templates = folder.path().join("templates");
        fs::create_dir(&templates).unwrap();
        fs::write(folder.path().join("Chart.yaml"), "apiVersion: v2\nname: test\nversion: 1.0.0\n").unwrap();
        for (index, object) in objects.iter().enumerate() {
            let yaml = serde_saphyr::to_string(object).unwrap();
            fs::write(templates.join(format!("{index:04}.yaml")), yaml).unwrap();
        }
        Self(folder)
    }

    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }
}

/// `helm template` on titledeed's chart, CRD included.
pub fn try_render(helm: Helm, values: &Value) -> Output {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();
    let args =
        ["template", "titledeed", "deploy/chart", "--include-crds", "--namespace", NAMESPACE, "--values"];
    run(command(helm.program()).args(args).arg(file.path()))
}

pub fn render(values: &Value) -> Vec<Value> {
    static RENDERED: Mutex<BTreeMap<String, Vec<Value>>> = Mutex::new(BTreeMap::new());
    if let Some(objects) = RENDERED.lock().unwrap().get(&values.to_string()) {
        return objects.clone();
    }
    let output = try_render(Helm::V4, values);
    output.ok();
    RENDERED.lock().unwrap().entry(values.to_string()).or_insert(parse_yaml(&output.stdout)).clone()
}

pub fn parse_yaml(documents: &str) -> Vec<Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(documents).unwrap();
    documents.into_iter().filter(Value::is_object).collect()
}

/// The first object of a kind.
#[track_caller]
pub fn find<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind}"))
}
