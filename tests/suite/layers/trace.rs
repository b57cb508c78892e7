//! What `--trace` writes, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use understudy_testkit::{ProcessOutput, Run};

use super::{BACK_ENDS, direct, expect_line, traced};

struct Trace(Vec<Value>);

impl Trace {
    fn read(file: &Path) -> Self {
        Self(serde_json::from_slice(&fs::read(file).unwrap()).expect("a trace is strict JSON"))
    }

    fn of(mut run: Command, scenario: &str) -> (Self, ProcessOutput) {
        let dir = tempfile::tempdir().unwrap();
        let outcome = run.current_dir(&dir).arg("--trace=trace.json").arg(traced()).arg(scenario).run();
        (Self::read(&dir.path().join("trace.json")), outcome)
    }

    fn all(&self, name: &str) -> Vec<&Value> {
        self.0.iter().filter(|event| event["name"] == name).collect()
    }

    fn first(&self, name: &str) -> &Value {
        self.all(name).first().unwrap_or_else(|| panic!("the trace has no {name}"))
    }

    fn row_of(&self, event: &Value) -> &str {
        let naming = self.all("thread_name").into_iter().find(|naming| naming["tid"] == event["tid"]);
        naming.unwrap()["args"]["name"].as_str().unwrap()
    }
}

fn start(event: &Value) -> f64 {
    event["ts"].as_f64().unwrap()
}

fn end(event: &Value) -> f64 {
    start(event) + event["dur"].as_f64().unwrap()
}

#[test]
fn text_has_arguments_results_and_spans() {
    for run in BACK_ENDS {
        let outcome = run().arg("--trace").arg(traced()).arg("work").run().expect_success();
        assert_eq!(outcome.stdout, "ok\n");
        for parts in [
            &["cuMemAlloc_v2(dptr=&0x", ", bytesize=3145728) = CUDA_SUCCESS <", " us>"][..],
            &["cuDeviceGetName(name=\"Understudy CPU\", len=256, dev=0)"],
            &["cuDeviceGetAttribute(pi=&32, attrib=CU_DEVICE_ATTRIBUTE_WARP_SIZE, dev=0)"],
            &["cuStreamCreate(phStream=&0x", "Flags=CU_STREAM_NON_BLOCKING)"],
            &["cuLaunchKernel(f=0x", " \"scale(float*, int)\", gridDimX=2,", "hStream=NULL", ", 0x25], extra=NULL)"],
            &["(pCopy=&{srcXInBytes=0, srcY=0,", "WidthInBytes=100, Height=3"],
            &["stream 0x1] \"scale(float*, int)\" (grid=[2, 1, 1], block=[64, 1, 1]) <"],
            &["\"Copy device to host\" (bytes=2048) <"],
        ] {
            expect_line(&outcome.stderr, parts);
        }
    }
}

#[test]
fn spans_lie_in_their_streams_rows_at_the_devices_times() {
    for run in BACK_ENDS {
        let (trace, outcome) = Trace::of(run(), "work");
        assert_eq!(outcome.expect_success().stderr, "");
        assert!(trace.0.iter().all(|event| event["ph"] != "B" && event["cat"] != "unfinished"));

        // The launch during the capture has no span.
        let [scale] = trace.all("scale(float*, int)")[..] else { panic!("not one span") };
        assert_eq!(scale["args"], json!({"grid": [2, 1, 1], "block": [64, 1, 1]}));
        assert_eq!(trace.row_of(scale), "device 0, default stream");

        let [first, second] = trace.all("linger(unsigned long long)")[..] else { panic!("not two spans") };
        let graph = trace.first("Graph");
        let wait = trace.first("cuStreamSynchronize");
        assert!(trace.row_of(first).starts_with("device 0, stream 0x") && graph["tid"] == first["tid"]);
        for span in [first, second] {
            let launch = trace.0.iter().find(|call| call["flow_out"] == true && call["bind_id"] == span["bind_id"]);
            assert!(start(launch.unwrap()) < start(span) && end(span) - start(span) >= 49_900.0, "{span}");
        }
        let order = [end(first), start(second), end(second), start(graph), end(graph), end(wait)];
        assert!(order.is_sorted_by(|earlier, later| *earlier <= later + 0.01), "{order:?}");

        let copy = trace.first("Copy device to host");
        assert!(copy["args"]["bytes"] == 2048 && copy["tid"] == scale["tid"]);
        let curve: Vec<_> = trace.all("device 0 memory").iter().map(|point| point["args"]["bytes"].clone()).collect();
        assert_eq!(curve, [3 << 20, 4 << 20, 1 << 20]);
    }
}

#[test]
fn flags_records_unions_and_arrays_are_decoded_and_names_stay_text() {
    let (trace, outcome) = Trace::of(direct(), "arguments");
    outcome.expect_success();
    let arguments = |name| &trace.first(name)["args"];
    assert_eq!(arguments("cuEventCreate")["Flags"], "CU_EVENT_BLOCKING_SYNC|CU_EVENT_DISABLE_TIMING");
    let array = arguments("cuArrayCreate_v2");
    assert_eq!(
        array["pAllocateArray"],
        json!({"Width": 16, "Height": 8, "Format": "CU_AD_FORMAT_FLOAT", "NumChannels": 1})
    );
    let texture = arguments("cuTexObjectCreate");
    assert_eq!(texture["pResDesc"]["res"], json!({"array": {"hArray": array["pHandle"]}}));
    assert_eq!(texture["pTexDesc"]["borderColor"], json!([0.0, "NaN", 0.0, 0.0]));

    let lookup = arguments("cuModuleGetFunction");
    let launch = arguments("cuLaunchKernelEx");
    assert!(lookup["name"] == "a\"\\\n\x1b[2J\u{fffd}" && lookup["return"] == "CUDA_ERROR_NOT_FOUND", "{lookup}");
    assert_eq!(launch["config"]["attrs"], json!([{"id": "CU_LAUNCH_ATTRIBUTE_PRIORITY", "value": {"priority": -1}}]));
    assert!(launch["f"].as_str().unwrap().ends_with(" empty") && trace.all("empty").is_empty(), "{launch}");

    let text = direct().arg("--trace").arg(traced()).arg("arguments").run().expect_success().stderr;
    expect_line(&text, &[r#"name="a\"\\\n\u001b[2J"#, "= CUDA_ERROR_NOT_FOUND"]);
    expect_line(&text, &["cuModuleLoad(module=0x", "fname=0x10000) = CUDA_ERROR_NOT_INITIALIZED"]);
}

#[test]
fn a_kill_leaves_a_whole_file_that_names_the_call_under_way() {
    let (trace, outcome) = Trace::of(direct(), "killed");
    assert_eq!(outcome.status.signal(), Some(libc::SIGKILL));
    assert_eq!(trace.first("cuLaunchKernel")["args"]["return"], "CUDA_SUCCESS");
    let last = trace.0.last().unwrap();
    assert!(last["ph"] == "B" && last["name"].as_str().unwrap().starts_with("cuCtxSynchronize"), "{last}");
}

#[test]
fn processes_and_threads_share_a_file_which_the_next_run_starts_afresh() {
    let dir = tempfile::tempdir().unwrap();
    let run = |file: &str| {
        let mut run = direct();
        run.current_dir(&dir).arg(format!("--trace={file}")).args([
            "sh",
            "-c",
            r#"cd / && "$0" family && "$0" family"#,
        ]);
        run.arg(traced()).run().expect_success();
        dir.path().join(file)
    };
    run("trace.json");
    let trace = Trace::read(&run("trace.json"));
    let mut counts = BTreeMap::new();
    for call in trace.all("cuDeviceGetCount") {
        *counts.entry(call["tid"].as_u64()).or_insert(0) += 1;
    }
    assert_eq!(counts.into_values().collect::<Vec<_>>(), [1000; 12]);
    assert_eq!(trace.all("process_name").iter().map(|naming| naming["pid"].as_u64()).collect::<BTreeSet<_>>().len(), 8);

    run("trace.txt");
    let text = fs::read_to_string(run("trace.txt")).unwrap();
    assert_eq!(text.matches("] cuDeviceGetCount(count=&1) = CUDA_SUCCESS <").count(), 12_000);
}

#[test]
fn a_file_that_cannot_be_used_gets_one_message() {
    let outcome = direct().args(["--trace=/nonexistent/trace.json", "true"]).run();
    assert_eq!(outcome.status.code(), Some(125));
    expect_line(&outcome.stderr, &["cannot write the trace to /nonexistent/trace.json: No such file"]);

    // Only the flag empties a file. The library adds to a trace, and to nothing else.
    let other = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    fs::write(&other, "[1]").unwrap();
    let outcome = direct().env("UNDERSTUDY_TRACE", other.path()).arg(traced()).arg("tidy").run().expect_success();
    assert!(outcome.stderr.lines().count() == 1 && outcome.stderr.contains("something else than a trace"), "{outcome}");
    assert_eq!(fs::read(&other).unwrap(), b"[1]");
}
