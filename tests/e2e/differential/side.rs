//! One broker as a script sees it: every answer that the script asks for goes into a transcript.

use std::collections::BTreeSet;
use std::fmt::Debug;

use kafka_protocol::messages::{GroupId, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use tailrace_kit::{Client, Topic, requests};
use tailrace_protocol::client::ClientError;

use super::answer::{Fields, Node};

pub struct Transcript {
    pub fields: Fields,
    /// API keys and versions.
    pub sent: BTreeSet<(i16, i16)>,
}

/// The answer of a broker that hangs up.
#[derive(Debug)]
struct Closed;

pub struct Side {
    /// For setting things up. What it is told is not compared.
    pub client: Client,
    address: String,
    prefix: String,
    aliases: Vec<(String, String)>,
    answers: Vec<(String, Box<dyn Debug>)>,
    sent: BTreeSet<(i16, i16)>,
}

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

impl Side {
    /// `prefix` keeps this run's topics and groups apart from any others on the broker.
    pub fn new(address: &str, prefix: &str) -> Side {
        Side {
            client: Client::connect(address),
            address: address.to_owned(),
            prefix: prefix.to_owned(),
            aliases: Vec::new(),
            answers: Vec::new(),
            sent: BTreeSet::new(),
        }
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.address)
    }

    pub fn name(&self, name: &str) -> TopicName {
        requests::name(&format!("{}{name}", self.prefix))
    }

    pub fn group(&self, name: &str) -> GroupId {
        GroupId(self.name(name).0)
    }

    pub fn owns(&self, name: &str) -> bool {
        name.starts_with(&self.prefix)
    }

    /// Shows an id that the broker chose as `<alias>`, so it must turn up in the same places.
    pub fn alias(&mut self, id: &str, alias: &str) {
        if !id.is_empty() {
            self.aliases.push((id.to_owned(), format!("<{alias}>")));
        }
    }

    pub fn topic(&mut self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        let topic = self.client.create_named(&self.name(name), partitions, settings);
        self.alias(&topic.id.to_string(), name);
        topic
    }

    pub fn missing_topic(&mut self) -> Topic {
        let topic = Topic { name: self.name("missing"), ..Topic::unknown() };
        self.alias(&topic.id.to_string(), "missing");
        topic
    }

    /// Waits until Kafka's broker has applied all that its controller has confirmed. It applies
    /// changes in order, and the first topic may arrive in one step with the last of them.
    pub fn settle(&mut self) {
        for _ in 0..2 {
            self.client.create_topic(1, &[]);
        }
    }

    pub fn versions<R: Request>(&self) -> std::ops::RangeInclusive<i16> {
        self.client.versions::<R>()
    }

    /// Adds something to the transcript.
    pub fn note(&mut self, label: &str, version: i16, answer: impl Debug + 'static) {
        self.answers.push((format!("v{version} {label}"), Box::new(answer)));
    }

    /// Asks, and notes the answer once `tidy` has been over it.
    pub fn ask_tidied<R: Request<Response: Clone + Debug + 'static>>(
        &mut self,
        label: &str,
        version: i16,
        request: &R,
        tidy: impl FnOnce(&Side, &mut R::Response),
    ) -> Option<R::Response> {
        self.sent.insert((R::KEY, version));
        match self.client.try_call_version(request, version) {
            Ok(response) => {
                let mut tidied = response.clone();
                tidy(self, &mut tidied);
                self.note(label, version, tidied);
                Some(response)
            }
            Err(ClientError::Closed) => {
                self.note(label, version, Closed);
                self.client = self.connect();
                None
            }
            Err(error) => panic!("{label} v{version}, at {}: {error}", self.address),
        }
    }

    pub fn ask_in<R: Request<Response: Clone + Debug + 'static>>(
        &mut self,
        label: &str,
        version: i16,
        request: &R,
    ) -> Option<R::Response> {
        self.ask_tidied(label, version, request, |_, _| ())
    }

    /// Asks in the newest version.
    pub fn ask<R: Request<Response: Clone + Debug + 'static>>(
        &mut self,
        label: &str,
        request: &R,
    ) -> R::Response {
        let response = self.ask_in(label, *self.versions::<R>().end(), request);
        response.unwrap_or_else(|| panic!("{label}: {} hung up", self.address))
    }

    /// Asks in every version from `oldest` on.
    pub fn sweep<R: Request<Response: Clone + Debug + 'static>>(
        &mut self,
        label: &str,
        oldest: i16,
        request: &R,
    ) {
        for version in self.versions::<R>().filter(|&version| version >= oldest) {
            self.ask_in(label, version, request);
        }
    }

    pub fn finish(mut self) -> Transcript {
        self.aliases.push((self.prefix, String::new()));
        let mut fields = Fields::new();
        for (label, answer) in &self.answers {
            assert!(!fields.contains_key(label), "two answers are labelled {label}");
            Node::of(answer, &self.aliases).flatten(label, &mut fields);
        }
        Transcript { fields, sent: self.sent }
    }
}
