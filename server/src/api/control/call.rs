//! One request's calls to the controller. A call returns once this broker's shards show its outcome.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{RequestTimedOut, UnknownServerError, UnknownTopicOrPartition};
use tailrace_metadata::{Call, Image, PartitionKey, PartitionMeta, Refusal, Reply};
use tokio::time::{Instant, timeout_at};

use crate::api::context::Node;

/// Bounds the size of a call, and the time for which heartbeats wait behind it.
const PARTITIONS_PER_CALL: usize = 1000;

/// The least and the most that a request is given, whatever it asks for.
const WITHIN_MS: (i32, i32) = (1_000, 120_000);

pub struct ControllerCall<'a> {
    node: &'a Node,
    deadline: Instant,
}

impl ControllerCall<'_> {
    pub fn new(node: &Node, timeout_ms: i32) -> ControllerCall<'_> {
        let within = Duration::from_millis(timeout_ms.clamp(WITHIN_MS.0, WITHIN_MS.1) as u64);
        ControllerCall { node, deadline: Instant::now() + within }
    }

    pub async fn ask(&self, call: Call) -> Result<Reply, Refusal> {
        let busy =
            |_| Refusal::new(RequestTimedOut, "Earlier requests still wait for the controller.");
        let slot =
            timeout_at(self.deadline, self.node.controller_slot.lock()).await.map_err(busy)?;
        let within = self.deadline.saturating_duration_since(Instant::now());
        let answer = self.node.cluster.ask(call, within).await?;
        drop(slot);
        let mut catalogs = self.node.catalogs.clone();
        let shown = catalogs.wait_for(|it| it.image.version() >= answer.version);
        match timeout_at(self.deadline, shown).await {
            Ok(Ok(_)) => answer.reply,
            _ => Err(Refusal::new(
                RequestTimedOut,
                "The controller has answered, but this broker has yet to catch up with it.",
            )),
        }
    }

    /// An image that lacks nothing which any broker has confirmed. Without it, a move that was begun
    /// through another broker could be taken for finished.
    pub async fn fresh_image(&self) -> Result<Arc<Image>, Refusal> {
        self.ask(Call::Reassign(Vec::new())).await?;
        Ok(self.node.catalogs.borrow().image.clone())
    }

    /// Asks about each entry that is not refused yet. Once a call fails, so do all that remain.
    pub async fn ask_each<T: Clone>(
        &self,
        entries: Vec<Result<T, Refusal>>,
        call: impl Fn(Vec<T>) -> Call,
    ) -> Vec<Result<(), Refusal>> {
        let mut results = Vec::with_capacity(entries.len());
        let mut failure = Refusal::new(UnknownServerError, "The controller gave no answer.");
        let mut has_failed = false;
        for chunk in entries.chunks(PARTITIONS_PER_CALL) {
            let asked: Vec<T> = chunk.iter().flatten().cloned().collect();
            let mut answers = Vec::new().into_iter();
            if !has_failed && !asked.is_empty() {
                match self.ask(call(asked)).await {
                    Ok(Reply::Each(each)) => answers = each.into_iter(),
                    Ok(_) => has_failed = true,
                    Err(refusal) => (failure, has_failed) = (refusal, true),
                }
            }
            results.extend(chunk.iter().map(|entry| match entry {
                Ok(_) => answers.next().unwrap_or_else(|| Err(failure.clone())),
                Err(refusal) => Err(refusal.clone()),
            }));
        }
        results
    }
}

pub fn find<'a>(
    image: &'a Image,
    topic: &str,
    index: i32,
) -> Result<(PartitionKey, &'a PartitionMeta), Refusal> {
    let unknown = |message| Refusal::new(UnknownTopicOrPartition, message);
    let topic = image.topic(topic).ok_or_else(|| unknown("There is no such topic."))?;
    let partition = topic.partition(index).ok_or_else(|| unknown("There is no such partition."))?;
    Ok((PartitionKey { topic: topic.id, index }, partition))
}
