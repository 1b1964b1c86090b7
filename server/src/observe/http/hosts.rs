//! Refuses requests that are addressed to a foreign name.
//!
//! A web page can point a name of its own at this listener, and the browser then lets it read the
//! answers. Such a request bears that name in `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tailrace_config::Settings;

pub enum Hosts {
    Any,
    /// These, and those that no web page can own.
    Only(Vec<String>),
}

impl Hosts {
    pub fn new(listening_on: IpAddr, settings: &Settings) -> Hosts {
        let mut names = settings.http_allowed_hosts();
        // Whoever opened it to the network reaches it by names that only they know.
        let is_open = names.is_empty() && !listening_on.to_canonical().is_loopback();
        if is_open || names.iter().any(|name| name == "*") {
            return Hosts::Any;
        }
        names.extend(settings.broker().http_listener.iter().map(|(host, _)| host.clone()));
        Hosts::Only(names.iter().map(|name| canonical(name)).collect())
    }

    fn allow(&self, host: &HeaderValue) -> bool {
        let Hosts::Only(names) = self else { return true };
        let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
        let name = canonical(authority.host());
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name.rsplit('.').next() == Some("localhost")
            || names.contains(&name)
    }
}

fn canonical(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

/// A request with no `Host` is not a browser's.
pub async fn screen(State(hosts): State<Arc<Hosts>>, request: Request, next: Next) -> Response {
    if request.headers().get_all(HOST).iter().all(|host| hosts.allow(host)) {
        return next.run(request).await;
    }
    let advice = "this host name is not in tailrace.http.allowed.hosts\n";
    (StatusCode::FORBIDDEN, advice).into_response()
}

#[cfg(test)]
mod tests {
    use tailrace_config::Inputs;

    use super::*;

    #[test]
    fn listener_on_the_network_allows_any_name_until_some_are_listed() {
        for (allowed, verdicts) in [("", [true, true]), ("a.test", [true, false])] {
            let overrides = vec![("tailrace.http.allowed.hosts".into(), allowed.into())];
            let settings = Settings::load(&Inputs { overrides, ..Inputs::default() }).unwrap();
            let hosts = Hosts::new([0, 0, 0, 0].into(), &settings);
            let allow = |name| hosts.allow(&HeaderValue::from_static(name));
            assert_eq!(["a.test:9404", "b.test:9404"].map(allow), verdicts);
        }
    }
}
