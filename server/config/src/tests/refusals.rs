use super::*;

#[test]
fn security_that_cannot_be_honoured_stops_the_start_even_under_listen() {
    for file in [
        "listeners=PLAINTEXT://:9092,SSL://:9093",
        "listener.security.protocol.map=PLAINTEXT:SSL",
        "authorizer.class.name=kafka.security.authorizer.AclAuthorizer",
        "listener.name.plaintext.ssl.client.auth=required",
        "principal.builder.class=com.example.Builder",
        "create.topic.policy.class.name=com.example.Policy",
    ] {
        for listen in [None, Some("127.0.0.1:0".to_owned())] {
            let text =
                load_with(file, Inputs { listen, ..Inputs::default() }).unwrap_err().to_string();
            assert_has(&text, "server.properties:1: ");
            assert_has(&text, "cannot be honoured");
        }
    }
}

#[test]
fn listen_does_not_replace_a_secure_listener() {
    for protocol in ["SSL", "SASL_PLAINTEXT", "SASL_SSL"] {
        let file = format!("listeners=IN://:9092\nlistener.security.protocol.map=IN:{protocol}");
        let inputs = Inputs { listen: Some("127.0.0.1:0".to_owned()), ..Inputs::default() };
        assert_has(&load_with(file, inputs).unwrap_err().to_string(), "--listen would replace IN");
    }
}

#[test]
fn security_settings_that_ask_for_nothing_load() {
    let file =
        "authorizer.class.name=\nssl.client.auth=none\nsecurity.inter.broker.protocol=PLAINTEXT";
    assert_eq!(warnings(&load(file)), "");
}

#[test]
fn settings_that_make_no_quorum_or_repeat_a_disk_stop_the_start() {
    for (file, why) in [
        ("controller.quorum.voters=2@b:9093", "needs controller.listener.names"),
        ("controller.quorum.voters=1@a:1,2@b:1\ncontroller.listener.names=C", "listeners needs C"),
        ("controller.quorum.voters=1@a:1,1@b:1", "names node 1 twice"),
        ("controller.quorum.voters=1@a:1,2@a:1", "names a:1 twice"),
        ("controller.quorum.voters=1@a:1,2@:1", "a host and a port for node 2"),
        ("controller.quorum.voters=1@a:1,2@b:1\nprocess.roles=broker", "lacks controller"),
        (
            "controller.quorum.bootstrap.servers=a:9093,b:9093",
            "ID@HOST:PORT in controller.quorum.voters",
        ),
        ("process.roles=controller", "needs node 1 in controller.quorum.voters"),
        ("process.roles=controller\nlisteners=PLAINTEXT://:1", "has no listener for clients"),
        ("process.roles=broker\ncontroller.quorum.bootstrap.servers=a", "a list of HOST:PORT"),
        ("log.dirs=/a,/b,/a/", "names /a/ twice"),
        ("log.dir=", "names no directory"),
    ] {
        assert_has(&errors(file), why);
    }
    let alone = load("process.roles=broker,controller\ncontroller.quorum.voters=1@a:9093");
    assert_eq!(warnings(&alone), "");
}

#[test]
fn secrets_are_in_no_output() {
    let file = "ssl.key.password=hunter2\nssl.key.password=hunter2b\nstore.pin=hunter2
listener.name.a.plain.sasl.jaas.config=Module required
  user_hunter2=\"hunter2\";
ssl.keystore.key=-----BEGIN PRIVATE KEY-----
MIIhunter2+A
tailrace.remote.endpoint=https://me:hunter2@store
ssl.provider=SunJSSE\\
ssl.truststore.password=hunter2
zookeeper.ssl.keystore.password=hunter2
";
    let settings = load(file);
    let listing = settings.effective().join("\n");
    assert_has(&listing, "ssl.key.password=[hidden]");
    let failing = format!(
        "{file}ssl.keystore.pasword=hunter2\nnum.partitions=1\\\nssl.keystore.password=hunter2"
    );
    let refusal = load_with(failing, Inputs::default()).unwrap_err();
    let all = format!("{listing} {} {settings:?} {refusal} {refusal:?}", warnings(&settings));
    assert!(!all.contains("hunter2"), "{all}");
}

#[test]
fn controller_listener_beside_a_secured_one_is_never_plaintext_unannounced() {
    let file = |voters: &str, map: &str| {
        format!(
            "node.id=1\nlisteners=SASL_PLAINTEXT://:9092,C://:9093\ncontroller.listener.names=C\n\
             sasl.enabled.mechanisms=SCRAM-SHA-256\ncontroller.quorum.voters={voters}\n\
             listener.security.protocol.map=SASL_PLAINTEXT:SASL_PLAINTEXT{map}\n"
        )
    };
    let must_be_mapped = "listener C must be in listener.security.protocol.map";
    assert!(errors(file("1@a:9093,2@b:9093", "")).contains(must_be_mapped));
    let alone = load(file("1@a:9093", ""));
    assert!(
        alone.broker().controller_listener.is_none() && warnings(&alone).contains(must_be_mapped)
    );
    assert!(warnings(&load(file("1@a:9093", ",C:PLAINTEXT"))).contains("listener C is plaintext"));
}
