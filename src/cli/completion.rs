//! Shell completion, for `penstock` itself and for `kubectl penstock`.

use std::io::Write;
use std::process::ExitCode;

use clap::{Command, CommandFactory};

use super::Arguments;

/// kubectl runs a program of this name to complete a plugin's arguments.
pub(super) const KUBECTL_HOOK: &str = "kubectl_complete-penstock";

pub(super) fn print_script(shell: clap_complete::Shell) -> ExitCode {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "penstock", &mut script);
    std::io::stdout().write_all(&script).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// `words` are those after `kubectl penstock`; the last is being typed.
pub(super) fn answer_kubectl(words: &[String]) -> ExitCode {
    let (root, typed) = (Arguments::command(), words.last().map_or("", String::as_str));
    let candidates: Vec<String> =
        match words.first().filter(|_| words.len() > 1).and_then(|verb| root.find_subcommand(verb)) {
            Some(verb) => {
                verb.get_arguments().filter_map(|argument| Some(format!("--{}", argument.get_long()?))).collect()
            }
            None => root.get_subcommands().map(Command::get_name).map(str::to_owned).collect(),
        };
    let lines: String = candidates
        .iter()
        .filter(|candidate| candidate.starts_with(typed))
        .map(|candidate| format!("{candidate}\n"))
        .collect();
    // The last line tells kubectl not to offer file names.
    writeln!(std::io::stdout(), "{lines}:4").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
