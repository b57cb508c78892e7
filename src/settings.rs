//! Turns the table of settings into flags. A flag means exactly what its variable does, and wins over it.

use std::env;
use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};
use understudy_options::{Options, checks, settings};

pub struct Settings {
    /// What the flags and the environment say together.
    pub options: Options,
    /// The variables that stand for the flags that were given.
    pub variables: Vec<(&'static str, OsString)>,
}

impl Args for Settings {
    fn augment_args(command: Command) -> Command {
        command.args(settings().map(|setting| {
            let flag = Arg::new(setting.flag)
                .long(setting.flag)
                .value_name(setting.value_name)
                .value_parser(value_parser!(OsString))
                .overrides_with(setting.flag)
                .help_heading("Settings")
                .help(format!("{} [env: {}]", setting.help, setting.variable));
            match setting.implicit_value {
                Some(value) => flag.num_args(0..=1).require_equals(true).default_missing_value(value),
                None => flag,
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Settings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flag = |name| matches.get_one::<OsString>(name).cloned();
        let mut variables: Vec<_> =
            settings().filter_map(|setting| Some((setting.variable, flag(setting.flag)?))).collect();
        let given =
            |name: &str| variables.iter().find(|(variable, _)| *variable == name).map(|(_, value)| value.clone());
        let options = Options::from_variables(|name| given(name).or_else(|| env::var_os(name)))
            .map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, error))?;

        // A program may change its working folder before the library reads the variable.
        for (name, path) in [
            ("UNDERSTUDY_CACHE_DIR", &options.cache_dir),
            ("UNDERSTUDY_HIP_LIBRARY", &options.hip_library),
            (checks::COVERAGE, &options.checks.coverage),
            (checks::REPORT, &options.checks.report),
            (checks::SUPPRESSIONS, &options.checks.suppressions),
        ] {
            if let Some(path) = path {
                variables.retain(|(variable, _)| *variable != name);
                variables.push((name, path.into()));
            }
        }
        variables.retain(|(variable, _)| *variable != "UNDERSTUDY_COMPILER");
        let compiler = options.compiler.clone().map_or_else(env::current_exe, Ok)?;
        variables.push(("UNDERSTUDY_COMPILER", compiler.clone().into()));
        Ok(Self { options: Options { compiler: Some(compiler), ..options }, variables })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
