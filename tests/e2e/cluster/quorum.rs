//! The quorum from Kafka's settings: roles, security and starting. Its rules are tested in the server.

mod kills;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;

use tailrace_kit::tls::Pki;
use tailrace_kit::{Client, Server, eventually, http, requests, tailrace};
use tailrace_server::{Broker, BrokerBuilder};
use tempfile::{TempDir, tempdir};

type Pairs<'a> = [(&'a str, &'a str)];

const GIVE_UP_SOON: (&str, &str) = ("initial.broker.registration.timeout.ms", "1000");

/// Controllers 1 and 2, which hold no partitions.
struct Controllers {
    addresses: [SocketAddr; 2],
    dir: TempDir,
    shared: Vec<(String, String)>,
}

impl Controllers {
    fn new(shared: &Pairs) -> Controllers {
        let shared = shared.iter().map(|&(key, it)| (key.into(), it.into())).collect();
        Controllers { addresses: free_addresses(), dir: tempdir().unwrap(), shared }
    }

    fn node(&self, id: usize, own: &Pairs) -> BrokerBuilder {
        let [first, second] = self.addresses;
        let builder = Broker::builder()
            .data_dir(self.dir.path().join(id.to_string()))
            .set("node.id", id)
            .set("tailrace.io.backend", "epoll")
            .set("controller.listener.names", "CONTROLLER");
        let builder = match self.addresses.get(id - 1) {
            Some(address) => builder
                .set("process.roles", "controller")
                .set("listeners", format!("CONTROLLER://{address}"))
                .set("controller.quorum.voters", format!("1@{first},2@{second}")),
            None => builder
                .set("process.roles", "broker")
                .set("listeners", "PLAINTEXT://127.0.0.1:0")
                .set("controller.quorum.bootstrap.servers", first),
        };
        let shared = self.shared.iter().map(|(key, it)| (key.as_str(), it.as_str()));
        shared.chain(own.iter().copied()).fold(builder, |builder, (key, it)| builder.set(key, it))
    }

    fn start(&self) -> [Broker; 2] {
        let builders = [1, 2].map(|id| self.node(id, &[http::LISTENER]));
        builders.map(|it| thread::spawn(|| it.start())).map(|it| it.join().unwrap().unwrap())
    }

    /// Starts broker 3, and makes a topic through it.
    fn serve_a_broker(&self) {
        let broker = self.node(3, &[]).start().unwrap();
        let mut client = Client::connect(&broker.bootstrap_servers());
        let created = client.call(&requests::create_topics([requests::new_topic(
            &requests::unique_name(),
            1,
            &[],
        )]));
        assert_eq!(created.topics[0].error_code, 0, "{created:?}");
        let metadata = client.call(&requests::metadata(&[]));
        assert_eq!(metadata.brokers.iter().map(|it| it.node_id.0).collect::<Vec<_>>(), [3]);
        for id in ["1", "2", "3"] {
            let identity =
                std::fs::read_to_string(self.dir.path().join(id).join("tailrace.identity"));
            assert!(identity.unwrap().contains(metadata.cluster_id.as_deref().unwrap()));
        }
    }

    #[track_caller]
    fn assert_shut_out(&self, id: usize, own: &Pairs) {
        let error = self.node(id, &[own, &[GIVE_UP_SOON]].concat()).start().unwrap_err();
        assert!(error.to_string().contains("no metadata quorum"), "{error}");
    }
}

/// On a host of their own, so that no other test takes them.
fn free_addresses() -> [SocketAddr; 2] {
    let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    [(); 2].map(|()| TcpListener::bind((host, 0)).unwrap()).map(|it| it.local_addr().unwrap())
}

#[test]
fn controllers_without_partitions_serve_a_broker_that_knows_one_of_them() {
    let controllers = Controllers::new(&[]);
    let running = controllers.start();
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(http::get(running[0].http_address().unwrap(), path).0, 200, "{path}");
    }
    controllers.serve_a_broker();
}

#[test]
fn controller_listener_asks_for_a_certificate() {
    let (pki, other) = (Pki::new(), Pki::new());
    let settings = pki.settings(&[
        ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,CONTROLLER:SSL"),
        ("listener.name.controller.ssl.client.auth", "required"),
        ("ssl.endpoint.identification.algorithm", ""),
    ]);
    let settings: Vec<_> = settings.into_iter().filter(|(key, _)| *key != "listeners").collect();
    let controllers = Controllers::new(&settings);
    let _running = controllers.start();
    controllers.serve_a_broker();
    let foreign = other.write("foreign.pem", other.issue("localhost").pem());
    controllers.assert_shut_out(4, &[("ssl.keystore.location", &foreign)]);
}

#[test]
fn controller_listener_asks_for_a_password_and_cluster_action() {
    const JAAS: &str = "listener.name.controller.scram-sha-256.sasl.jaas.config";
    let login = |user: &str, password: &str| {
        format!(
            "org.apache.kafka.common.security.scram.ScramLoginModule required \
             username={user} password={password};"
        )
    };
    let controllers = Controllers::new(&[
        ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT"),
        ("sasl.enabled.mechanisms", "SCRAM-SHA-256"),
        ("sasl.mechanism.controller.protocol", "SCRAM-SHA-256"),
        (
            "tailrace.scram.bootstrap.users",
            "SCRAM-SHA-256=[name=node,password=pw],SCRAM-SHA-256=[name=guest,password=pw]",
        ),
        (JAAS, &login("node", "pw")),
        ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        ("super.users", "User:node;User:ANONYMOUS"),
    ]);
    let _running = controllers.start();
    controllers.serve_a_broker();
    controllers.assert_shut_out(4, &[(JAAS, &login("node", "wrong"))]);
    controllers.assert_shut_out(5, &[(JAAS, &login("guest", "pw"))]);
}

#[test]
fn only_voter_binds_its_controller_listener_or_runs_alone() {
    let (dir, [address, _]) = (tempdir().unwrap(), free_addresses());
    let builder = Broker::builder()
        .data_dir(dir.path())
        .set("tailrace.io.backend", "epoll")
        .set("listeners", format!("PLAINTEXT://127.0.0.1:0,C://{address}"))
        .set("controller.listener.names", "C")
        .set("controller.quorum.voters", format!("1@{address}"));
    for (builder, is_bound) in
        [(builder.clone(), true), (builder.clone().listen("127.0.0.1:0"), false)]
    {
        let _broker = builder.start().unwrap();
        assert_eq!(TcpStream::connect(address).is_ok(), is_bound);
    }
    let _taken = TcpListener::bind(address).unwrap();
    builder.start().unwrap().shutdown().unwrap();
}

#[test]
fn node_that_waits_for_a_quorum_says_so_and_stops_on_sigterm() {
    let (dir, [own, absent]) = (tempdir().unwrap(), free_addresses());
    let settings = [
        format!("listeners=PLAINTEXT://127.0.0.1:0,C://{own}"),
        format!("controller.quorum.voters=1@{own},2@{absent}"),
        "controller.listener.names=C".into(),
        "tailrace.http.listener=".into(),
    ];
    let mut command = tailrace();
    command.args(["serve", "--data-dir"]).arg(dir.path());
    let mut server = Server::spawn(command.args(settings.map(|it| format!("--override={it}"))));
    eventually("it says what it waits for", || {
        server.stderr().contains("is waiting for voters [2]").then_some(())
    });
    server.stop();
}
