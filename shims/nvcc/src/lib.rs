//! Makes nvcc keep PTX in what it builds.
//!
//! Builds call nvcc by its full path, so no wrapper on the search path would see them, and a fixed option in
//! `NVCC_APPEND_FLAGS` breaks some of nvcc's modes. This crate is therefore part of a preloaded library: when that is
//! loaded into nvcc, it reads nvcc's arguments and starts it again with one more.
//!
//! The PTX that is asked for is always that of an architecture which the build compiles anyway. So no source sees a new
//! `__CUDA_ARCH__`, and the build takes no longer. A call that is not understood is left alone.

mod invocation;
mod sys;

use std::env;
use std::ffi::OsString;

use understudy_options::Options;
use understudy_options::message::say;

use invocation::{Architecture, Invocation, Product};

/// Starts nvcc again with better arguments, if this process is nvcc and needs them.
fn adjust() {
    let Some(nvcc) = env::current_exe().ok().filter(|path| path.file_stem().is_some_and(|name| name == "nvcc")) else {
        return;
    };
    // A bad setting is for the driver to report, and must not fail a build.
    let device = Options::from_env().unwrap_or_default().gpu().compute_capability.sm();
    let mut arguments = env::args_os();
    let Some(name) = arguments.next() else { return };
    let arguments: Vec<_> = arguments.collect();
    let before = env::var("NVCC_PREPEND_FLAGS").unwrap_or_default();
    let after = env::var("NVCC_APPEND_FLAGS").unwrap_or_default();
    if let Some(arguments) = adjusted(&Invocation::read(&before, &arguments, &after), &arguments, device) {
        let error = sys::restart(&nvcc, &name, &arguments);
        say(format_args!("cannot ask nvcc to keep PTX: {error}"));
    }
}

/// The arguments with which `invocation` keeps PTX for a device of architecture `device`, unless it already does.
fn adjusted(invocation: &Invocation, arguments: &[OsString], device: u32) -> Option<Vec<OsString>> {
    if !invocation.has_source {
        return None;
    }
    let option = match invocation.product {
        Product::Other => return None,
        Product::Cubin if invocation.keeps_text => return None,
        // A cubin has no place for PTX but its debugging sections.
        Product::Cubin => "-lineinfo".to_owned(),
        Product::Fatbin if invocation.optimises_at_link => return with_native_spelt_out(invocation, arguments, device),
        Product::Fatbin => {
            let Architecture { number, suffix } = invocation.missing_ptx(device)?;
            format!("-gencode=arch=compute_{number}{suffix},code=compute_{number}{suffix}")
        }
    };
    // Even if the arguments are misread, this keeps nvcc from being restarted for ever.
    let is_there = arguments.first().is_some_and(|first| *first == *option);
    (!is_there).then(|| [&[option.into()], arguments].concat())
}

/// `-dlto` refuses `-gencode`. It keeps PTX by itself, except for `native`, which is therefore spelt out.
fn with_native_spelt_out(invocation: &Invocation, arguments: &[OsString], device: u32) -> Option<Vec<OsString>> {
    let spelt = |(index, argument): (usize, &OsString)| {
        let previous = index.checked_sub(1).and_then(|index| arguments[index].to_str());
        match argument.to_str() {
            Some("native") if previous.is_some_and(invocation::names_architecture) => format!("sm_{device}").into(),
            Some(text) if text.strip_suffix("=native").is_some_and(invocation::names_architecture) => {
                format!("-arch=sm_{device}").into()
            }
            _ => argument.clone(),
        }
    };
    let changed: Vec<_> = arguments.iter().enumerate().map(spelt).collect();
    (invocation.is_native() && changed != arguments).then_some(changed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adjust_line(line: &str, appended: &str) -> Option<String> {
        let adjust = |arguments: &[OsString]| adjusted(&Invocation::read("", arguments, appended), arguments, 86);
        let arguments = adjust(&line.split(' ').map(OsString::from).collect::<Vec<_>>())?;
        assert_eq!(adjust(&arguments), None, "{line} would be started for ever");
        Some(arguments.join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn ptx_is_added_for_the_architecture_that_the_device_would_run() {
        for (options, architecture) in [
            ("-arch=native", "86"),
            ("--gpu-architecture native -c", "86"),
            ("-arch=all", "86"),
            ("-arch all-major", "80"),
            ("-arch=compute_80 -code=sm_80,sm_86", "80"),
            ("-arch=lto_80 -dc", "80"),
            ("-gencode code=sm_80,arch=compute_80 -G -Werror all-warnings", "80"),
            ("--generate-code=arch=compute_80,code=[sm_80] -Xcompiler -E -MD -MF x.d", "80"),
            ("-gencode arch=compute_75,code=sm_75 -gencode arch=compute_90,code=[sm_90,compute_90]", "75"),
            ("-gencode arch=compute_100,code=sm_100 -gencode arch=compute_90a,code=sm_90a", "90a"),
            ("-arch=sm_75 -gencode arch=compute_80,code=sm_80 -Xcompiler", "80"),
        ] {
            let added = format!("-gencode=arch=compute_{architecture},code=compute_{architecture}");
            assert_eq!(adjust_line(&format!("a.cu {options}"), ""), Some(format!("{added} a.cu {options}")));
        }
        assert!(adjust_line("-x cu a.cpp", " -arch=native  -O2").is_some());
    }

    #[test]
    fn calls_that_have_ptx_or_make_no_device_code_are_left_alone() {
        for line in [
            "a.cu",
            "--version",
            "a.cu -arch=sm_90a",
            "a.cu -arch=compute_80 -code=sm_80 -code=compute_80",
            r#"a.cu -gencode arch=compute_80,code=\"sm_80,compute_80\""#,
            "a.cu -arch=native -ptx",
            "a.cu -arch=native -M",
            "a.cu -arch=sm_80 -dlto",
            "a.cu -gencode nonsense",
            "a.cu.o -dlink -dlto -gencode arch=compute_80,code=sm_80",
            "a.cu -cubin -G",
            "a.cu -cubin -Xptxas -v,-g",
            "a.cu -cubin --generate-line-info",
        ] {
            assert_eq!(adjust_line(line, ""), None, "{line}");
        }
    }

    #[test]
    fn a_cubin_gets_line_information() {
        assert_eq!(adjust_line("--cubin -arch=native a.cu", "").unwrap(), "-lineinfo --cubin -arch=native a.cu");
    }

    #[test]
    fn link_time_optimisation_gets_the_device_by_name() {
        assert_eq!(adjust_line("-dlto -arch=native a.cu", "").unwrap(), "-dlto -arch=sm_86 a.cu");
        assert_eq!(adjust_line("-dlto -arch native a.cu -o native", "").unwrap(), "-dlto -arch sm_86 a.cu -o native");
    }

    #[test]
    fn files_of_options_are_read_and_may_name_themselves() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let name = file.path().display();
        std::fs::write(file.path(), format!("-DX=\"a -ptx b\"\n\"-arch=native\" -optf {name}")).unwrap();
        assert!(adjust_line(&format!("a.cu --options-file {name}"), "").unwrap().contains("code=compute_86"));
    }
}
