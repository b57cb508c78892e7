//! `understudy completions`.

use std::process::Command;

use understudy_testkit::{Run, command, understudy};

#[test]
fn bash_completes_subcommands_and_flags() {
    let offered = |line: &str| {
        let script = r#"eval "$("$0" completions bash)"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
                        _understudy "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
        Command::new("bash").args(["-c", script]).arg(command()).args(line.split(' ')).run().expect_success().stdout
    };
    assert_eq!(offered("understudy comp"), "compile completions\n");
    assert_eq!(offered("understudy run --req"), "--require-gpu-use\n");
    assert_eq!(offered("understudy env --format sh"), "shell\n");
}

#[test]
fn no_shell_is_offered_a_hidden_subcommand() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = understudy().args(["completions", shell]).run().expect_success().stdout;
        assert!(script.contains("require-gpu-use") && !script.contains(understudy_client::SUBCOMMAND), "{shell}");
    }
}
