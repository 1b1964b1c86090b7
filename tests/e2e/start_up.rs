//! Starting the binary, in good surroundings and bad.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use tailrace_kit::batches::batch;
use tailrace_kit::seccomp::Filter;
use tailrace_kit::{Backend, Server, on_both_backends, serve, tailrace};
use tempfile::tempdir;

on_both_backends!(
    taken_port_is_one_clear_line,
    locked_directory_is_one_clear_line,
    lost_and_found_and_kubernetes_variables_do_no_harm,
    each_shard_is_pinned_to_a_cpu_of_its_own,
);

/// `serve` with no back end or client listener chosen, and no HTTP.
fn bare_serve(data_dir: &Path) -> Command {
    let mut command = tailrace();
    command.args(["serve", "--data-dir"]).arg(data_dir);
    command.arg("--override=tailrace.http.listener=");
    command
}

/// The stderr of a start that must fail.
fn refusal(mut server: Server) -> String {
    assert!(matches!(server.wait().code(), Some(1..=2)));
    assert!(!server.stderr().contains("listening on"));
    server.stderr()
}

#[track_caller]
fn assert_one_line(stderr: &str, naming: &str) {
    assert!(stderr.lines().count() == 1 && stderr.contains(naming), "{stderr}");
}

fn assert_works(server: &mut Server) {
    let mut client = server.client();
    let topic = client.create_topic(1, &[]);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    assert_eq!(client.read_all(&topic, 0), ["a"]);
    server.stop();
}

fn taken_port_is_one_clear_line(backend: Backend) {
    let (directory, taken) = (tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let mut command = bare_serve(directory.path());
    command.args(["--listen", &address, "--override"]);
    command.arg(format!("tailrace.io.backend={}", backend.name()));
    assert_one_line(&refusal(Server::spawn(&mut command)), &address);
}

#[test]
fn taken_http_port_is_one_clear_line() {
    let (directory, taken) = (tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let setting = format!("tailrace.http.listener={}", taken.local_addr().unwrap());
    let mut command = tailrace();
    command.args(["serve", "--listen=127.0.0.1:0", "--override", &setting, "--data-dir"]);
    assert_one_line(&refusal(Server::spawn(command.arg(directory.path()))), &setting);
}

#[test]
fn empty_http_listener_serves_no_http() {
    let directory = tempdir().unwrap();
    let mut server = Server::spawn(bare_serve(directory.path()).arg("--listen=127.0.0.1:0"));
    assert_works(&mut server);
    assert!(!server.stderr().contains("metrics"));
}

fn locked_directory_is_one_clear_line(backend: Backend) {
    let directory = tempdir().unwrap();
    let mut first = Server::spawn(&mut serve(directory.path(), backend));
    first.address();
    let stderr = refusal(Server::spawn(&mut serve(directory.path(), backend)));
    assert_one_line(&stderr, directory.path().to_str().unwrap());
    assert_works(&mut first);
}

fn lost_and_found_and_kubernetes_variables_do_no_harm(backend: Backend) {
    let directory = tempdir().unwrap();
    let orphan = directory.path().join("lost+found/#12");
    std::fs::create_dir(orphan.parent().unwrap()).unwrap();
    std::fs::write(&orphan, "kept").unwrap();
    for _ in 0..2 {
        assert_works(&mut Server::spawn(serve(directory.path(), backend).envs([
            ("KAFKA_PORT", "tcp://127.0.0.1:1"),
            ("KAFKA_PORT_9092_TCP", "tcp://127.0.0.1:1"),
            ("KAFKA_PORT_9092_TCP_ADDR", "127.0.0.1"),
            ("KAFKA_SERVICE_HOST", "127.0.0.1"),
            ("KAFKA_SERVICE_PORT", "1"),
        ])));
    }
    assert_eq!(std::fs::read_to_string(orphan).unwrap(), "kept");
}

#[test]
fn ssl_listener_stops_the_start() {
    let directory = tempdir().unwrap();
    let mut command = bare_serve(directory.path());
    let stderr = refusal(Server::spawn(command.arg("--override=listeners=SSL://127.0.0.1:0")));
    assert!(stderr.contains("SSL"), "{stderr}");
}

#[test]
fn properties_file_as_people_save_it_is_served_from() {
    let directory = tempdir().unwrap();
    let file = directory.path().join("server.properties");
    let text =
        "\u{feff}listeners=PLAINTEXT://\\\r\n  127.0.0.1:0\r\nbroker.id=7 \r\nnum.partitons=3\r\n";
    std::fs::write(&file, text).unwrap();
    let mut command = bare_serve(&directory.path().join("data"));
    let mut server = Server::spawn(command.arg("--config").arg(file));
    let brokers = server.client().call(&tailrace_kit::requests::metadata(&[])).brokers;
    assert_eq!(brokers[0].node_id.0, 7);
    assert!(server.stderr().contains("num.partitions"), "no warning names the nearest key");
    assert_works(&mut server);
}

/// Starts a broker that is denied io_uring, as by a container runtime's default profile.
fn spawn_without_io_uring(data_dir: &Path, backend: &str) -> Server {
    let mut command = bare_serve(data_dir);
    command.args(["--listen=127.0.0.1:0", &format!("--override=tailrace.io.backend={backend}")]);
    Filter::failing(libc::SYS_io_uring_setup, libc::EPERM).run(|| Server::spawn(&mut command))
}

#[test]
fn auto_falls_back_to_epoll_with_a_warning_when_io_uring_is_denied() {
    let directory = tempdir().unwrap();
    let mut server = spawn_without_io_uring(directory.path(), "auto");
    assert_works(&mut server);
    let stderr = server.stderr();
    let is_warning = |line: &str| ["WARN", "epoll", "seccomp"].iter().all(|w| line.contains(w));
    assert!(stderr.lines().any(is_warning));
}

#[test]
fn auto_takes_io_uring_when_it_is_allowed() {
    Backend::IoUring.run(|_| {
        let directory = tempdir().unwrap();
        let mut server = Server::spawn(bare_serve(directory.path()).arg("--listen=127.0.0.1:0"));
        server.address();
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
        let mut targets = descriptors.filter_map(|entry| entry.unwrap().path().read_link().ok());
        assert!(targets.any(|target| target == Path::new("anon_inode:[io_uring]")));
    });
}

#[test]
fn demanding_io_uring_when_it_is_denied_is_one_clear_line() {
    let directory = tempdir().unwrap();
    let stderr = refusal(spawn_without_io_uring(directory.path(), "io_uring"));
    assert_one_line(&stderr, "io_uring");
    assert_one_line(&stderr, "seccomp");
}

fn each_shard_is_pinned_to_a_cpu_of_its_own(backend: Backend) {
    let directory = tempdir().unwrap();
    let mut server = Server::spawn(&mut serve(directory.path(), backend));
    server.address();
    let mut cpus = Vec::new();
    for task in std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap() {
        // A helper thread may have ended since the listing.
        let Ok(status) = std::fs::read_to_string(task.unwrap().path().join("status")) else {
            continue;
        };
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
        if field("Name:").starts_with("shard-") {
            let allowed = field("Cpus_allowed_list:");
            cpus.push(allowed.parse::<u32>().unwrap_or_else(|_| panic!("a shard has {allowed}")));
        }
    }
    cpus.sort_unstable();
    assert!(cpus.is_sorted_by(|a, b| a < b), "shards share a CPU: {cpus:?}");
    // This honours the allowed set and a cgroup quota. A fractional quota is rounded down.
    assert!(cpus.len() >= std::thread::available_parallelism().unwrap().get(), "{cpus:?}");
}
