//! `completions`: the script with which a shell completes our subcommands and flags.

use std::io::Write;

use anyhow::Result;
use clap::{Arg, Command, ValueHint};
use clap_complete::Shell;

pub fn print(shell: Shell, command: &Command, out: &mut impl Write) -> Result<()> {
    // The generators would offer the hidden subcommands too.
    let offered = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    let offered = offered.map(|subcommand| subcommand.clone().mut_args(hinted));
    let mut public = Command::new(env!("CARGO_BIN_NAME")).version(env!("CARGO_PKG_VERSION")).subcommands(offered);
    // They also panic when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public, command.get_name(), &mut script);
    Ok(out.write_all(&script)?)
}

/// What follows `run` is a command line of its own.
fn hinted(argument: Arg) -> Arg {
    if argument.is_trailing_var_arg_set() { argument.value_hint(ValueHint::CommandWithArguments) } else { argument }
}
