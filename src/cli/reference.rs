//! Generates docs/cli.md from the definitions of the flags.

use clap::{Arg, CommandFactory};

fn row(arg: &Arg) -> String {
    let takes_value = arg.get_action().takes_values();
    let mut name: Vec<_> = arg.get_short().map(|short| format!("-{short},")).into_iter().collect();
    name.extend(arg.get_long().map(|long| format!("--{long}")));
    if takes_value {
        let repeats = matches!(arg.get_action(), clap::ArgAction::Append);
        name.push(format!("{}{}", arg.get_value_names().unwrap()[0], if repeats { "..." } else { "" }));
    }
    let code =
        |values: Vec<String>| crate::model::text::listed(values.iter().map(|value| format!("`{value}`")));
    let mut meaning = arg.get_help().unwrap().to_string().replace('*', "\\*");
    let choices: Vec<_> = arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    if takes_value && !choices.is_empty() {
        meaning += &format!(". One of {}", code(choices));
    }
    let defaults = arg.get_default_values().iter().filter(|_| takes_value);
    let default = code(defaults.map(|value| value.display().to_string()).collect());
    let variable = code(arg.get_env().iter().map(|name| name.display().to_string()).collect());
    let cells = [code(vec![name.join(" ")]), variable, default, meaning];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

#[test]
fn the_reference_matches_the_flags() {
    let mut cli = super::Cli::command().disable_help_subcommand(true);
    cli.build();
    let mut page = String::from(
        "<!-- Generated from src/cli by `make generate`. -->\n# Command-line reference\n\n\
         Every flag of every subcommand. [Commands](commands.md) describes behaviour, output and exit codes.\n",
    );
    for command in cli.get_subcommands_mut().filter(|command| !command.is_hide_set()) {
        let usage = command.render_usage().to_string().replace("Usage: ", "");
        page += &format!(
            "\n## {}\n\n{}.\n\n```\n{usage}\n```\n\n",
            command.get_name(),
            command.get_about().unwrap()
        );
        page += "| Argument | Variable | Default | Meaning |\n|---|---|---|---|\n";
        page.extend(command.get_arguments().filter(|arg| arg.get_id() != "help").map(row));
    }
    crate::testing::assert_generated("docs/cli.md", &page);
}
