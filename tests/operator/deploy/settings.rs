//! The commands and settings of the unit, the image and the StatefulSet start brokers. Only their
//! paths and addresses are replaced.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tailrace_kit::batches::batch;
use tailrace_kit::{Server, eventually, http, requests, tailrace};
use tempfile::tempdir;

use super::{documents, items, path, read};

type Environment = BTreeMap<String, String>;

const STATE: &str = "/var/lib/tailrace";

/// Requires that `config check` has nothing to say.
fn checked(file: &Path, environment: &Environment) {
    let output = tailrace().args(["config", "check"]).arg(file).envs(environment).output().unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
}

fn lines_after<'a>(prefix: &'a str, text: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |it| it.strip_prefix(prefix))
}

/// The arguments and the variables that the entry point gives `tailrace`, if the container has
/// `variables`, and if Kafka's shared file is at `shared`.
fn entered(variables: &[(&str, &str)], shared: &str) -> (String, Environment) {
    let script = read("entrypoint").replace("/mnt/shared/config/server.properties", shared);
    let script = script.replace("exec tailrace", "/usr/bin/env; echo ARGUMENTS");
    let file = read("Containerfile");
    let mut bash = Command::new("/bin/bash");
    bash.env_clear().envs(lines_after("ENV ", &file).map(|it| it.split_once('=').unwrap()));
    let output =
        bash.envs(variables.to_vec()).args(["-c", &script, "-", "serve"]).output().unwrap();
    let output = String::from_utf8(output.stdout).unwrap();
    let ours = output.lines().filter(|it| it.starts_with("KAFKA_"));
    let environment =
        ours.map(|it| it.split_once('=').unwrap()).map(|(k, it)| (k.into(), it.into()));
    (lines_after("ARGUMENTS ", &output).collect(), environment.collect())
}

fn image_environment() -> Environment {
    entered(&[], "/no/such/file").1
}

/// For a broker that no other needs to find.
fn alone(text: &str, state: &Path) -> String {
    let text = text.replace("//:", "//127.0.0.1:").replace("0.0.0.0", "127.0.0.1");
    text.replace(":9092", ":0").replace(":9404", ":0").replace(STATE, state.to_str().unwrap())
}

fn assert_serves(mut server: Server, state: &Path) {
    let mut client = server.client();
    let topic = client.create_topic(1, &[]);
    assert_eq!(client.produce(&topic, 0, batch(&["a"])), Ok(0));
    assert_eq!(http::get(server.http_address(), "/readyz").0, 200);
    server.stop();
    assert!(state.read_dir().unwrap().next().is_some(), "the data is not on the volume");
}

#[test]
fn unit_starts_a_broker() {
    checked(&path("systemd/server.properties"), &Environment::new());
    let (etc, state, unit) =
        (tempdir().unwrap(), tempdir().unwrap(), read("systemd/tailrace.service"));
    let settings = alone(&read("systemd/server.properties"), state.path());
    std::fs::write(etc.path().join("server.properties"), settings).unwrap();
    let command = |key| {
        let line = lines_after(key, &unit).next().unwrap();
        let words = line.split(' ').skip(1);
        let mut command = tailrace();
        command.args(words.map(|it| it.replace("/etc/tailrace", etc.path().to_str().unwrap())));
        command
    };
    let doctor = command("ExecStartPre=").output().unwrap();
    assert!(doctor.status.success(), "{doctor:?}");
    assert_serves(Server::spawn(&mut command("ExecStart=")), state.path());
}

#[test]
fn image_starts_a_broker() {
    let (file, state) = (read("Containerfile"), tempdir().unwrap());
    checked(Path::new("/dev/null"), &image_environment());
    let version = format!("rust:{}-", env!("CARGO_PKG_RUST_VERSION"));
    assert!(file.contains(&version), "the image is not built with {version}");
    assert_eq!(lines_after("VOLUME ", &file).next(), Some(STATE));

    let args: Vec<String> =
        serde_json::from_str(lines_after("CMD ", &file).next().unwrap()).unwrap();
    let environment = image_environment().into_iter().map(|(k, it)| (k, alone(&it, state.path())));
    assert_serves(Server::spawn(tailrace().args(args).envs(environment)), state.path());
}

#[test]
fn image_leaves_the_listeners_to_a_shared_file_or_to_what_is_advertised() {
    let listeners = |advertised| {
        let variables = [("KAFKA_ADVERTISED_LISTENERS", advertised)];
        entered(&variables, "/no/such/file").1.remove("KAFKA_LISTENERS")
    };
    assert_eq!(listeners("PLAINTEXT://a:29092").as_deref(), Some("PLAINTEXT://:9092"));
    assert_eq!((listeners("SSL://a:1"), listeners("PLAINTEXT://a:1,B://b:2")), (None, None));

    let shared = path("systemd/server.properties").display().to_string();
    let (arguments, environment) = entered(&[], &shared);
    assert_eq!(arguments, format!("serve --config {shared}"));
    assert!(environment.keys().all(|it| !it.ends_with("LISTENERS")), "{environment:?}");
}

/// What the kubelet would give this pod, over the image's.
fn pod_environment(container: &Value, index: usize) -> Environment {
    let mut environment = image_environment();
    for variable in items(&container["env"]) {
        let mut value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
            Some("metadata.name") => format!("tailrace-{index}"),
            Some("metadata.namespace") => "prod".to_owned(),
            Some("metadata.labels['apps.kubernetes.io/pod-index']") => index.to_string(),
            _ => variable["value"].as_str().unwrap().to_owned(),
        };
        for (name, earlier) in &environment {
            value = value.replace(&format!("$({name})"), earlier);
        }
        assert!(!value.contains("$("), "{value}");
        environment.insert(variable["name"].as_str().unwrap().to_owned(), value);
    }
    environment
}

#[test]
fn stateful_set_forms_a_cluster() {
    let documents = documents("kubernetes/statefulset.yaml");
    let set = &documents.iter().find(|it| it["kind"] == "StatefulSet").unwrap()["spec"];
    let container = &set["template"]["spec"]["containers"][0];
    let (service, pods) = (set["serviceName"].as_str().unwrap(), set["replicas"].as_u64().unwrap());
    assert_eq!(container["volumeMounts"][0]["mountPath"], STATE);

    // An address of their own, so that no other test takes these ports.
    let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    let held =
        Vec::from_iter((0..pods).map(|_| [(); 2].map(|()| TcpListener::bind((host, 0)).unwrap())));
    let free = |pod: [TcpListener; 2]| pod.map(|it| it.local_addr().unwrap().to_string());
    let addresses = Vec::from_iter(held.into_iter().map(free));
    let states = Vec::from_iter((0..pods).map(|_| tempdir().unwrap()));
    let start = |index: usize| {
        let mut environment = pod_environment(container, index);
        checked(Path::new("/dev/null"), &environment);
        for value in environment.values_mut() {
            for (pod, addresses) in addresses.iter().enumerate() {
                for (port, address) in [9092, 9093].iter().zip(addresses) {
                    *value = value
                        .replace(&format!("tailrace-{pod}.{service}.prod.svc:{port}"), address);
                    if pod == index {
                        *value = value.replace(&format!("//:{port}"), &format!("//{address}"));
                    }
                }
            }
            assert!(!value.contains(".svc:"), "no pod is at {value}");
            *value = value.replace("0.0.0.0:9404", "127.0.0.1:0");
            *value = value.replace(STATE, states[index].path().to_str().unwrap());
        }
        let args = items(&container["args"]).iter().map(|it| it.as_str().unwrap());
        Server::spawn(tailrace().args(args).envs(environment))
    };
    let mut servers = Vec::from_iter((0..states.len()).map(start));
    for server in &mut servers {
        for probe in ["livenessProbe", "readinessProbe"] {
            let path = container[probe]["httpGet"]["path"].as_str().unwrap();
            eventually(probe, || (http::get(server.http_address(), path).0 == 200).then_some(()));
        }
    }
    let (mut client, name) = (servers[0].client(), requests::unique_name());
    let wanted = requests::new_topic(&name, 1, &[]).with_replication_factor(-1);
    let created = eventually("every pod takes a replica", || {
        let created = client.call(&requests::create_topics([wanted.clone()])).topics.remove(0);
        (created.error_code == 0).then_some(created)
    });
    assert_eq!(created.replication_factor as u64, pods);
}
