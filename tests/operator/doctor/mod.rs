//! `tailrace doctor`, under real filters and limits.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tailrace_engine::format::journal::inspect;
use tailrace_kit::batches::batch;
use tailrace_kit::http::Metrics;
use tailrace_kit::seccomp::{Filter, SYS_CACHESTAT, SeccompAction};
use tailrace_kit::{Backend, Server, eventually, serve, tailrace};
use tailrace_runtime::Disk;
use tempfile::{TempDir, tempdir, tempdir_in};

#[derive(Debug)]
struct Report {
    code: i32,
    checks: Vec<Value>,
}

impl Report {
    fn of(output: &Output) -> Report {
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let document: Value = serde_json::from_slice(&output.stdout).unwrap();
        let checks = document["checks"].as_array().unwrap().clone();
        for check in &checks {
            assert_eq!(check["fix"].is_string(), check["status"] != "ok", "{check}");
        }
        let has_failure = checks.iter().any(|it| it["status"] == "fail");
        assert_eq!(document["status"] == "fail", has_failure);
        Report { code: output.status.code().unwrap(), checks }
    }

    /// Requires such a check, with these words in its detail or its fix.
    #[track_caller]
    fn expect(&self, name: &str, status: &str, words: &str) -> &Report {
        let is_it = |it: &Value| {
            let text = format!("{} {}", it["detail"], it["fix"]);
            it["name"] == name && it["status"] == status && text.contains(words)
        };
        assert!(self.checks.iter().any(is_it), "no {status} of {name} with {words:?}: {self:#?}");
        assert!(status != "fail" || self.code == 1, "{self:#?}");
        self
    }
}

fn doctor(dir: &Path, settings: &[&str]) -> Command {
    let mut command = tailrace();
    command.args(["doctor", "--json", "--data-dir"]).arg(dir);
    command.args(settings.iter().map(|it| format!("--override={it}")));
    command
}

fn run(command: &mut Command) -> Report {
    Report::of(&command.output().unwrap())
}

fn with_settings(settings: &[&str]) -> Report {
    run(&mut doctor(tempdir().unwrap().path(), settings))
}

fn filtered(call: i64, action: SeccompAction, mut command: Command) -> Report {
    Filter::new(call, action).run(|| run(&mut command))
}

fn limited(ulimit: &str, settings: &[&str]) -> Report {
    let dir = tempdir().unwrap();
    let inner = doctor(dir.path(), settings);
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit {ulimit} && exec \"$@\""), "sh"]).env_clear();
    run(shell.arg(inner.get_program()).args(inner.get_args()))
}

fn is_empty(dir: &TempDir) -> bool {
    dir.path().read_dir().unwrap().next().is_none()
}

#[test]
fn sound_host_passes_every_kind_of_check_and_nothing_is_left() {
    Backend::IoUring.run(|_| {
        let dir = tempdir().unwrap();
        let data = dir.path().join(OsStr::from_bytes(b"not/yet\xff"));
        let report = run(doctor(&data, &[]).current_dir(dir.path()));
        assert_eq!(report.code, 0, "{report:#?}");
        report.expect("io_uring", "ok", "ring").expect("directory", "ok", "not there yet");
        report.expect("journal", "ok", "there is none");
        let names = Vec::from_iter(report.checks.iter().map(|it| it["name"].as_str().unwrap()));
        let manual = include_str!("../../../docs/guide/deploying.md");
        for name in &names {
            assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
        }
        for name in ["kernel", "seccomp", "memlock", "open_files", "filesystem", "cores", "memory"]
        {
            assert!(names.contains(&name), "{name}");
        }
        assert!(is_empty(&dir));
    });
}

#[test]
fn denied_ring_warns_or_fails_as_the_backend_setting_says() {
    Backend::IoUring.run(|_| {
        let dir = tempdir().unwrap();
        for (call, errno) in [
            (libc::SYS_io_uring_setup, libc::EPERM),
            (libc::SYS_io_uring_setup, libc::ENOSYS),
            (libc::SYS_io_uring_enter, libc::EPERM),
            (libc::SYS_io_uring_register, libc::EPERM),
        ] {
            let denied = |backend: &str| {
                let command = doctor(dir.path(), &[&format!("tailrace.io.backend={backend}")]);
                filtered(call, SeccompAction::Errno(errno as u32), command)
            };
            let auto = denied("auto");
            auto.expect("io_uring", "warn", "epoll").expect("seccomp", "warn", "io_uring_enter");
            assert_eq!(auto.code, 0);
            denied("io_uring").expect("io_uring", "fail", "seccomp");
            denied("epoll").expect("io_uring", "ok", "not tried");
        }
    });
}

#[test]
fn filter_that_kills_is_reported_and_leaves_no_core_file() {
    let dir = tempdir().unwrap();
    for action in [SeccompAction::KillProcess, SeccompAction::KillThread] {
        let killed = |call| {
            let mut command = doctor(dir.path(), &[]);
            command.current_dir(dir.path());
            filtered(call, action.clone(), command)
        };
        killed(libc::SYS_io_uring_setup).expect("io_uring", "fail", "kills").expect(
            "seccomp",
            "fail",
            "SystemCallErrorNumber",
        );
        killed(SYS_CACHESTAT).expect("cachestat", "fail", "kills");
    }
    assert!(is_empty(&dir));
}

#[test]
fn missing_calls_are_found_by_trying_them() {
    let dir = tempdir().unwrap();
    let without = |call, errno: i32| {
        filtered(call, SeccompAction::Errno(errno as u32), doctor(dir.path(), &[]))
    };
    without(SYS_CACHESTAT, libc::ENOSYS).expect("cachestat", "warn", "6.5");
    without(libc::SYS_preadv2, libc::EOPNOTSUPP).expect("uncached_reads", "warn", "6.14");
    without(libc::SYS_fdatasync, libc::EIO).expect("directory", "fail", "Input/output error");
    without(libc::SYS_fdatasync, libc::EROFS).expect("directory", "fail", "ReadWritePaths");
    without(libc::SYS_io_uring_setup, libc::ENOMEM).expect("io_uring", "warn", "LimitMEMLOCK");
}

#[test]
fn controller_needs_no_ring() {
    let dir = tempdir().unwrap();
    let settings = [
        "process.roles=controller",
        "node.id=1",
        "controller.quorum.voters=1@127.0.0.1:9093",
        "controller.listener.names=CONTROLLER",
        "listeners=CONTROLLER://127.0.0.1:9093",
    ];
    let command = doctor(dir.path(), &settings);
    let report = filtered(libc::SYS_io_uring_setup, SeccompAction::KillProcess, command);
    assert_eq!(report.code, 0, "{report:#?}");
}

#[test]
fn low_limits_are_named() {
    limited("-l 0", &[]).expect("memlock", "warn", "LimitMEMLOCK");
    limited("-n 64", &[]).expect("open_files", "fail", "LimitNOFILE");
    limited("-n 1024", &["max.connections=600"]).expect("open_files", "warn", "max.connections");
    // The broker raises the soft limit itself.
    limited("-n 1024 && ulimit -Sn 64", &[]).expect("open_files", "warn", "1024");
}

#[test]
fn cores_and_memory_follow_the_settings() {
    with_settings(&["tailrace.cores=1000"]).expect("cores", "fail", "CPU 1000");
    with_settings(&["tailrace.memory.bytes=33554432"]).expect("memory", "ok", "32.0 MiB");
    with_settings(&[&format!("tailrace.memory.bytes={}", 1_u64 << 50)]).expect(
        "memory",
        "fail",
        "lower tailrace.memory.bytes",
    );
}

#[test]
fn settings_come_from_the_file_and_the_environment() {
    let dir = tempdir().unwrap();
    let (file, dirs) = (dir.path().join("file"), ["a", "b"].map(|it| dir.path().join(it)));
    let text = format!("log.dirs={},{}\nnum.partitons=3\n", dirs[0].display(), dirs[1].display());
    std::fs::write(&file, text).unwrap();
    let mut command = tailrace();
    command.args(["doctor", "--json", "--config"]).arg(&file);
    let report = run(&mut command);
    assert_eq!(report.expect("settings", "warn", "num.partitions").code, 0);
    for dir in &dirs {
        assert!(report.checks.iter().any(|it| it["dir"] == dir.to_str().unwrap()), "{report:#?}");
    }
    assert_eq!(run(command.arg("--strict")).code, 1);
    run(command.env("KAFKA_NODE_ID", "x")).expect("settings", "fail", "KAFKA_NODE_ID");
}

#[test]
fn unusable_directories_fail() {
    let dir = tempdir().unwrap();
    std::fs::create_dir(dir.path().join("tailrace.importing")).unwrap();
    run(&mut doctor(dir.path(), &[])).expect("directory", "fail", "run it again");
    let (file, link) = (dir.path().join("meta.properties"), dir.path().join("link"));
    std::fs::write(&file, "").unwrap();
    std::os::unix::fs::symlink("unmounted", &link).unwrap();
    run(&mut doctor(dir.path(), &[])).expect("directory", "fail", "tailrace import");
    for path in [file.join("below"), file, link] {
        run(&mut doctor(&path, &[])).expect("directory", "fail", "name a directory");
    }
    with_settings(&[&format!("tailrace.disk.reserve.bytes={}", 1_u64 << 60)]).expect(
        "space",
        "fail",
        "producers are refused",
    );
}

#[test]
fn memory_filesystem_warns() {
    let dir = tempdir_in("/dev/shm").unwrap();
    run(&mut doctor(dir.path(), &[])).expect("filesystem", "warn", "tmpfs");
}

#[test]
fn running_broker_is_not_disturbed() {
    let dir = tempdir().unwrap();
    let mut server = Server::spawn(&mut serve(dir.path(), Backend::Epoll));
    let mut client = server.client();
    let topic = client.create_topic(1, &[]);
    let report = run(doctor(dir.path(), &[]).args(["--listen", &server.address()]));
    assert_eq!(report.expect("directory", "ok", "can write").code, 0);
    assert_eq!(client.produce(&topic, 0, batch(&["a"])), Ok(0));
    server.stop();
}

#[test]
fn journal_is_shown_while_its_broker_runs_and_after_a_crash() {
    let dir = tempdir().unwrap();
    let mut server = Server::spawn(&mut serve(dir.path(), Backend::Epoll));
    let (mut client, http) = (server.client(), server.http_address());
    let topic = client.create_topic(1, &[]);
    eventually("a record goes to the journal", || {
        client.produce(&topic, 0, batch(&["journaled"])).unwrap();
        (Metrics::scrape(http).sum("tailrace_journal_appends_total", &[]) > 0.0).then_some(())
    });
    let report = run(doctor(dir.path(), &[]).args(["--http", &http.to_string()]));
    report.expect("journal", "ok", "a running broker");
    let detail = |name: &str| {
        let check = report.checks.iter().find(|it| it["name"] == name).expect(name);
        assert_eq!(check["dir"], dir.path().to_str().unwrap());
        check["detail"].to_string()
    };
    assert!(detail("durable_writes").contains("a write and its sync take"));
    for figure in ["at p99", "1.0 appends a write", "0% full", "unwritten", "for each appended"] {
        assert!(detail("journal_load").contains(figure), "{report:#?}");
    }
    // Its port for clients speaks no HTTP.
    let mistaken = run(doctor(dir.path(), &[]).args(["--http", &server.address()]));
    mistaken.expect("journal_load", "warn", "tailrace.http.listener");

    client.produce(&topic, 0, batch(&["journaled"])).unwrap();
    server.kill();
    let report = run(&mut doctor(dir.path(), &[]));
    assert_eq!(report.expect("journal", "warn", "of 1 logs").code, 0);
    let journal = inspect(&Disk::real(&[]), dir.path()).unwrap().remove(0);
    let file = std::fs::File::options().write(true).open(journal.path).unwrap();
    file.write_all_at(b"damage", journal.logs[0].writes[0].stored_at.start).unwrap();
    run(&mut doctor(dir.path(), &[])).expect("journal", "fail", "--skip-damage");
}

#[test]
fn text_gives_each_fix_and_a_closed_pipe_keeps_the_verdict() {
    let dir = tempdir().unwrap();
    let mut command = tailrace();
    command.args(["doctor", "--override=tailrace.cores=1000", "--data-dir"]);
    command.arg(dir.path().join("a\x1b[2J"));
    let text = String::from_utf8(command.output().unwrap().stdout).unwrap();
    let mut lines = text.lines().skip_while(|it| !it.starts_with("FAIL  cores"));
    assert!(lines.nth(1).unwrap().trim_start().starts_with("fix: "), "{text}");
    assert!(text.ends_with(" 1 failed\n") && !text.contains('\x1b'), "{text}");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = command.stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(1), &b""[..]));
}
