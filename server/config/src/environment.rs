//! Which environment variables are settings, by the rule of Kafka's container image and of Bitnami's.

/// Read by Kafka's start scripts and image, never by the broker.
const LAUNCHER: &[&str] = &["VERSION", "HOME", "DEBUG", "OPTS", "CLUSTER_ID", "GC_LOG_FILE_NAME"];
const LAUNCHER_PREFIXES: &[&str] = &["LOG4J_", "TOOLS_LOG4J_", "JMX_"];

/// The key that a variable sets, if it sets one.
pub(super) fn key_of(variable: &str, value: &str) -> Option<String> {
    let name = variable.strip_prefix("KAFKA_")?;
    let for_launcher = LAUNCHER.contains(&name)
        || name.ends_with("_OPTS")
        || LAUNCHER_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    if for_launcher || is_service_link(name, value) {
        return None;
    }
    let name = name.strip_prefix("CFG_").unwrap_or(name);
    Some(name.to_ascii_lowercase().replace('_', ".").replace("...", "-").replace("..", "_"))
}

/// Kubernetes gives each pod variables for every service in its namespace, so a service named
/// `kafka` or `kafka-anything` lands in our prefix.
fn is_service_link(name: &str, value: &str) -> bool {
    let words: Vec<&str> = name.split('_').collect();
    let is_url = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    (is_url && words.last() == Some(&"PORT"))
        || words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(|three| {
            matches!(three, ["PORT", number, "TCP" | "UDP" | "SCTP"] if number.parse::<u16>().is_ok())
        })
}
