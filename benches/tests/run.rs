//! The `tailrace-bench` command against an embedded broker.

use std::process::{Command, Output};

use serde_json::Value;
use tailrace_server::Broker;

fn bench(options: &str) -> Output {
    let dir = tempfile::tempdir().unwrap();
    let broker = Broker::builder().data_dir(dir.path()).listen("127.0.0.1:0").start().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_tailrace-bench"))
        .args(["run", "--quick", "--max-mib", "1", "--partitions", "3", "--connections", "2"])
        .args(["--bootstrap", &broker.bootstrap_servers()])
        .args(["--broker-pid", &std::process::id().to_string(), "--data-dir"])
        .arg(dir.path())
        .args(options.split_whitespace())
        .output()
        .unwrap();
    broker.shutdown().unwrap();
    output
}

#[test]
fn every_scenario_reads_back_what_it_wrote_and_reports_its_cost() {
    let output = bench("");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let stdout = String::from_utf8(output.stdout).unwrap();
    let report: Value = serde_json::from_str(stdout.lines().last().unwrap()).unwrap();
    let scenarios = report["scenarios"].as_array().unwrap();
    let names: Vec<_> = scenarios.iter().map(|result| &result["workload"]["scenario"]).collect();
    assert_eq!(names, ["produce", "produce-multi", "unbatched", "hot-fetch", "latency"]);
    for result in scenarios {
        let summary = &result["brokers"][0]["summary"];
        for metric in ["mb_per_s", "cpu_s_per_gb", "p99_ms", "rss_mb"] {
            assert!(summary[metric]["median"].as_f64().unwrap() > 0.0, "{metric} in {result}");
        }
    }
}

#[test]
fn compressed_keyed_synced_and_fanned_out_records_read_back_too() {
    let output =
        bench("--scenario lz4,zstd,many-partitions,flush,fan-out,large-batches --duration 0.2");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let stdout = String::from_utf8(output.stdout).unwrap();
    let report: Value = serde_json::from_str(stdout.lines().last().unwrap()).unwrap();
    let fanned = &report["scenarios"][4]["brokers"][0]["samples"][0];
    assert_eq!(fanned["payload_bytes"], fanned["requests"].as_u64().unwrap() * 16_384 * 100);
    // The run's cost was not read before all of it had reached the segments.
    let large = &report["scenarios"][5]["brokers"][0]["samples"][0];
    assert!(large["stored_bytes"].as_u64().unwrap() > large["payload_bytes"].as_u64().unwrap());
}

#[test]
fn refused_batch_fails_the_run_and_prints_no_figures() {
    let output = bench("--scenario produce --topic-config max.message.bytes=100");
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(String::from_utf8_lossy(&output.stderr).contains("MessageTooLarge"));
}
