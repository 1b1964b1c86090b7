use std::path::Path;
use std::time::{Duration, Instant};

use super::*;
use crate::environment::key_of;

#[test]
fn no_inputs_give_a_loopback_broker_and_no_findings() {
    let settings = Settings::load(&Inputs::default()).unwrap();
    let broker = settings.broker();
    assert_eq!((broker.node_id, broker.log_dirs[0].as_path()), (1, Path::new("./tailrace-data")));
    assert_eq!((broker.listeners[0].host.as_str(), broker.listeners[0].port), ("127.0.0.1", 9092));
    assert_eq!((broker.socket_send_buffer_bytes, broker.socket_listen_backlog), (None, 1024));
    assert_eq!(broker.socket_stall_timeout, Duration::from_secs(30));
    assert_eq!(warnings(&settings), "");
}

#[test]
fn own_keys_reach_the_broker() {
    let settings =
        load("tailrace.cores=8, 0-2,1\ntailrace.io.backend=EPOLL\ntailrace.memory.bytes=16777216");
    assert_eq!(settings.broker().cores, Some(vec![0, 1, 2, 8]));
    assert_eq!(settings.broker().io_backend, tailrace_engine::Backend::Epoll);
    assert_eq!(settings.broker().memory_bytes, Some(16 << 20));
    assert_has(&errors("tailrace.memory.bytes=16777215"), "at least 16777216");
}

#[test]
fn endless_timeouts_can_be_added_to_the_clock() {
    for value in [-1, i64::MAX] {
        let idle = load(format!("connections.max.idle.ms={value}")).broker().connections_max_idle;
        assert!(idle > Duration::from_secs(365 * 86_400));
        assert!(Instant::now().checked_add(idle).is_some());
    }
}

#[test]
fn flag_beats_environment_beats_file() {
    let inputs = Inputs {
        env: pairs(&[("KAFKA_NUM_PARTITIONS", "2"), ("KAFKA_MAX_CONNECTIONS", " 2 ")]),
        overrides: pairs(&[("num.partitions", "3")]),
        ..Inputs::default()
    };
    let settings = load_with("num.partitions=9\nmax.connections=9\nnode.id=9", inputs).unwrap();
    let broker = settings.broker();
    assert_eq!(
        (broker.num_partitions, settings.connection_limits().total, broker.node_id),
        (3, 2, 9)
    );
    assert_eq!(warnings(&settings), "");
}

#[test]
fn stronger_synonym_wins_within_a_layer_and_higher_layer_wins_across() {
    let file = "log.roll.ms=5000\nlog.roll.hours=2\nlog.dirs=/file\nnode.id=1";
    let settings = load(file);
    assert_eq!(settings.topic(&pairs(&[])).log.segment_span.as_millis(), 5000);
    assert_has(&warnings(&settings), ":2: log.roll.hours is overridden by log.roll.ms");

    let env = pairs(&[
        ("KAFKA_LOG_ROLL_HOURS", "1"),
        ("KAFKA_LOG_DIR", "/env"),
        ("KAFKA_BROKER_ID", "5"),
    ]);
    let settings = load_with(file, Inputs { env, ..Inputs::default() }).unwrap();
    assert_eq!(settings.topic(&pairs(&[])).log.segment_span.as_millis(), 3_600_000);
    assert_eq!(settings.broker().log_dirs, [Path::new("/env")]);
    assert_eq!(settings.broker().node_id, 5);
}

#[test]
fn two_ids_in_one_layer_must_agree() {
    assert_has(&errors("node.id=1\nbroker.id=2"), ":2: broker.id differs from node.id");
    assert_eq!(load("node.id=3\nbroker.id=-1").broker().node_id, 3);
    assert_eq!(load("broker.id=-1").broker().node_id, 1);
}

#[test]
fn data_dir_replaces_log_dirs_and_may_hold_a_comma() {
    let inputs = Inputs { data_dir: Some("/x,y".into()), ..Inputs::default() };
    assert_eq!(load_with("log.dirs=/a,/b", inputs).unwrap().broker().log_dirs, [Path::new("/x,y")]);
}

#[test]
fn variables_map_as_in_kafkas_image() {
    assert_eq!(key_of("KAFKA_A_B__C___D", "1").as_deref(), Some("a.b_c-d"));
    assert_eq!(key_of("KAFKA_LISTENERS", "tcp://:1").as_deref(), Some("listeners"));
    let inputs = Inputs { env: pairs(&[("KAFKA_NUM_PARTITIONS", "x")]), ..Inputs::default() };
    let text = Settings::load(&inputs).unwrap_err().to_string();
    assert_has(&text, "$KAFKA_NUM_PARTITIONS: num.partitions must be");
}

#[test]
fn variables_from_kubernetes_and_for_the_jvm_are_skipped_in_silence() {
    let env = pairs(&[
        ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
        ("KAFKA_UI_PORT", "tcp://10.0.0.2:80"),
        ("KAFKA_SERVICE_HOST", "10.0.0.1"),
        ("KAFKA_0_EXTERNAL_SERVICE_PORT_CLIENT", "9092"),
        ("KAFKA_PORT_9092_TCP", "tcp://10.0.0.1:9092"),
        ("KAFKA_PORT_9092_TCP_ADDR", "10.0.0.1"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_OPTS", "-Dx=y"),
        ("KAFKA_JMX_PORT", "9999"),
        ("KAFKA_LOG4J_ROOT_LOGLEVEL", "WARN"),
        ("PATH", "/bin"),
    ]);
    let settings = Settings::load(&Inputs { env, ..Inputs::default() }).unwrap();
    assert_eq!(warnings(&settings), "");
    assert_eq!(settings.effective(), load("").effective());
}
