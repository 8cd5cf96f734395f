//! Generates docs/reference/flags.md from the definitions of the flags.

use clap::{Arg, Command, CommandFactory};

use crate::model::text::listed;

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|arg| arg.get_id() != "help")
}

fn row(arg: &Arg) -> String {
    let takes_value = arg.get_action().takes_values();
    let mut name: Vec<_> = arg.get_short().map(|short| format!("-{short},")).into_iter().collect();
    name.extend(arg.get_long().map(|long| format!("--{long}")));
    if takes_value {
        let repeats = matches!(arg.get_action(), clap::ArgAction::Append);
        name.push(format!("{}{}", arg.get_value_names().unwrap()[0], if repeats { "..." } else { "" }));
    }
    let code = |values: Vec<String>| listed(values.iter().map(|value| format!("`{value}`")));
    let mut meaning = arg.get_help().unwrap().to_string().replace('*', "\\*");
    let choices: Vec<_> = arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    if takes_value && !choices.is_empty() {
        meaning += &format!(". One of {}", code(choices));
    }
    let defaults = if takes_value { arg.get_default_values() } else { &[] };
    let default = code(defaults.iter().map(|value| value.display().to_string()).collect());
    let variable = code(arg.get_env().iter().map(|name| name.display().to_string()).collect());
    let cells = [code(vec![name.join(" ")]), variable, default, meaning];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

const HEADER: &str = "| Argument | Variable | Default | Meaning |\n|---|---|---|---|\n";

#[test]
fn the_reference_matches_the_flags() {
    let mut cli = super::Cli::command().disable_help_subcommand(true);
    cli.build();
    let shown = cli.get_subcommands().filter(|command| !command.is_hide_set());
    let rows: Vec<_> = shown.flat_map(arguments).map(row).collect();
    let is_shared = |arg: &&Arg| rows.iter().filter(|other| **other == row(arg)).count() > 2;
    let mut page = String::from(
        "<!-- Generated from src/cli by `make generate`. -->\n# Flags\n\n\
         The [reference](README.md#commands) has the exit codes and the JSON output.\n",
    );
    let mut shared_rows = Vec::new();
    for command in cli.get_subcommands_mut().filter(|command| !command.is_hide_set()) {
        let usage = command.render_usage().to_string().replace("Usage: ", "");
        let name = command.get_name();
        let about = command.get_about().unwrap();
        page += &format!("\n## {name}\n\n{about}.\n\n```\n{usage}\n```\n\n{HEADER}");
        let (shared, own): (Vec<_>, Vec<_>) = arguments(command).partition(is_shared);
        page.extend(own.into_iter().map(row));
        if !shared.is_empty() {
            let names = listed(shared.iter().map(|arg| format!("`--{}`", arg.get_long().unwrap())));
            page += &format!("\nIt also takes these [shared flags](#shared-flags): {names}.\n");
        }
        for row in shared.into_iter().map(row) {
            if !shared_rows.contains(&row) {
                shared_rows.push(row);
            }
        }
    }
    page += &format!("\n## Shared flags\n\n{HEADER}{}", shared_rows.concat());
    crate::testing::assert_generated("docs/reference/flags.md", &page);
}
