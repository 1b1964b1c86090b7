//! Opens all that a broker's security settings name, without starting it or asking any other host.

use tailrace_config::Settings;

use crate::client::Dialer;
use crate::oauth::Validator;
use crate::tls::{Acceptor, review_certificates};

/// Each is one line for the operator.
#[derive(Default)]
pub struct Review {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Review {
    /// It blocks.
    pub fn of(settings: &Settings) -> Review {
        let (config, mut review) = (settings.broker(), Review::default());
        let controller = config.controller_listener.iter().filter(|_| !config.quorum.can_run_alone);
        for listener in config.listeners.iter().chain(controller) {
            let keys = listener.tls.as_ref().map(|tls| Acceptor::load(&listener.name, tls));
            review.errors.extend(keys.and_then(Result::err));
            review.errors.extend(Validator::of(listener).err());
        }
        if review.errors.is_empty() && !config.quorum.can_run_alone {
            let has_followers = config.quorum.is_broker && config.quorum.voters.len() > 1;
            let routes =
                config.controller.iter().chain(has_followers.then_some(&config.inter_broker));
            let dialers =
                routes.map(|it| Dialer::for_listener(settings, &it.listener, &it.mechanism));
            review.errors.extend(dialers.filter_map(|it| Some(it.err()?.to_string())));
            review_certificates(settings, &mut review);
        }
        review
    }
}
