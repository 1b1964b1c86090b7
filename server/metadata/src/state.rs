//! All that the metadata log adds up to: the image, and the remote segments.

use std::io;
use std::sync::Arc;

use super::command::{Command, Outcome};
use super::image::Image;
use super::remote_segments::RemoteSegments;

/// JSON has no line break of its own, so one can part the two.
const SEPARATOR: u8 = b'\n';

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub image: Image,
    pub remote: RemoteSegments,
}

impl State {
    pub fn apply(&mut self, command: Command) -> Outcome {
        let State { image, remote } = self;
        if let Command::ChangeRemote { changes, object_limit } = command {
            let topics = |id| image.topic_by_id(id).map(Arc::as_ref);
            let apply = |change| remote.apply(change, image.cluster_id(), topics, object_limit);
            let results = changes.into_iter().map(apply);
            return Outcome::Configs(results.collect());
        }
        let is_deletion = matches!(command, Command::DeleteTopics { .. });
        let outcome = image.apply(command);
        if let (true, Outcome::Topics(deleted)) = (is_deletion, &outcome) {
            deleted.iter().flatten().for_each(|topic| remote.drop_topic(topic, image.cluster_id()));
        }
        outcome
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let mut bytes = self.image.encode()?;
        if !self.remote.is_empty() {
            bytes.push(SEPARATOR);
            bytes.append(&mut self.remote.encode()?);
        }
        Ok(bytes)
    }

    pub fn decode(bytes: &[u8]) -> io::Result<State> {
        let mut parts = bytes.splitn(2, |&byte| byte == SEPARATOR);
        let image = Image::decode(parts.next().unwrap_or_default())?;
        Ok(State {
            image,
            remote: parts.next().map(RemoteSegments::decode).transpose()?.unwrap_or_default(),
        })
    }
}
