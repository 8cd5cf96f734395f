//! Generates docs/reference/data.md from the table.

use super::table::{self, Row};

const INTRODUCTION: &str = "\
<!-- Generated from src/model/data/kinds.yaml by `make generate`. -->
# What counts as data

The webhook, `plan`, `audit` and `check` all use this page's rules to decide whether deleting an object destroys data.

1. An OwnershipPolicy can settle a kind, and overrules the tables below. If policies disagree, the kind holds data.

   ```yaml
   spec:
     dataKinds:
       - {group: db.example.com, kind: Database, holdsData: true}
   ```

2. A kind in the first table holds data, as its row says. A kind in the second holds none, nor does any other built-in
   kind.
3. Any other custom resource *may* hold data, and its deletion is a `deletes-data` finding that says so. With a cluster
   to read, it holds none if it has no finalizer and owns no volume claim.

With a cluster, a claim that is deleted through a chain of owner references is reported, whatever kind owns it. The
rows were read from each operator's source or manual in August 2026. No operator was run.
";

fn names(row: &Row) -> String {
    let quoted = |names: &[String]| {
        let names =
            names.iter().map(|name| if name.is_empty() { "core".into() } else { format!("`{name}`") });
        names.collect::<Vec<String>>().join(", ")
    };
    let kinds = if row.kinds.is_empty() { "all".into() } else { row.kinds.join(", ") };
    format!("| {} | {kinds} |", quoted(&row.groups))
}

#[test]
fn the_docs_list_every_row() {
    let mut page = format!(
        "{INTRODUCTION}\n## Kinds that hold data\n\n\
         | Group | Kinds | A deletion destroys | To keep that, first deploy a commit that |\n|---|---|---|---|\n"
    );
    for row in table::rows() {
        if let Some(loses) = &row.loses {
            page += &format!("{} {loses} | {} |\n", names(row), row.retain.as_deref().unwrap_or(""));
        }
    }
    page += "\n## Kinds that hold nothing\n\n| Group | Kinds |\n|---|---|\n";
    for row in table::rows().iter().filter(|row| row.loses.is_none()) {
        page += &format!("{}\n", names(row));
    }
    crate::testing::assert_generated("docs/reference/data.md", &page);
}
