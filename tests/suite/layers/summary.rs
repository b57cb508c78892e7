//! What `--summary` says at exit.

use understudy_testkit::Run;

use super::{BACK_ENDS, direct, expect_line, traced};

/// The cells of the row that ends in `name`.
fn row<'a>(summary: &'a str, name: &str) -> Vec<&'a str> {
    let cells = summary.lines().find_map(|line| line.strip_suffix(name)?.strip_suffix("  "));
    cells.unwrap_or_else(|| panic!("no row for {name} in\n{summary}")).split_whitespace().collect()
}

#[test]
fn it_has_calls_kernels_copies_the_peak_and_leaks() {
    for run in BACK_ENDS {
        let summary = run().arg("--summary").arg(traced()).arg("work").run().expect_success().stderr;
        assert!(summary.starts_with("understudy: summary of traced (process "), "{summary}");
        assert_eq!(row(&summary, "cuStreamSynchronize")[2], "1");
        let linger = row(&summary, "linger(unsigned long long)");
        let has_lingered = linger[1] == "s" || linger[1] == "ms" && linger[0].parse::<f64>().unwrap() >= 99.0;
        assert!(has_lingered && linger[2] == "2", "{summary}");
        assert_eq!(row(&summary, "Copy host to device")[5..], ["4", "KiB"]);
        assert_eq!(row(&summary, "Copy device to device")[5..], ["300", "B"]);
        assert_eq!(row(&summary, "Copy device to host")[5..], ["2", "KiB"]);
        expect_line(&summary, &["Peak of device 0 memory: 4 MiB"]);
        expect_line(&summary, &["Never freed: 1 MiB in 1 allocation"]);
        expect_line(&summary, &["1 MiB", "device 0 memory from cuMemAlloc, allocation 2"]);
    }
}

#[test]
fn a_late_free_counts_and_a_reset_does_not() {
    for run in BACK_ENDS {
        let summary = run().arg("--summary").arg(traced()).arg("tidy").run().expect_success().stderr;
        expect_line(&summary, &["Peak of device 0 memory: 5 MiB"]);
        expect_line(&summary, &["Peak of pinned host memory: 1 MiB"]);
        expect_line(&summary, &["Never freed: 5 MiB in 1 allocation"]);
    }
}

#[test]
fn each_process_that_starts_the_driver_has_its_own() {
    let summaries = direct().arg("--summary").arg(traced()).arg("family").run().expect_success().stderr;
    let counts: Vec<_> = summaries.split("understudy: ").skip(1).map(|one| row(one, "cuDeviceGetCount")[2]).collect();
    assert_eq!(counts, ["2000"; 3]);
    assert!(!summaries.contains("cuDriverGetVersion"), "{summaries}");
}
