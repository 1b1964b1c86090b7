//! Envelope, in which requests about links travel. ApiVersions does not list it, since it takes nothing
//! that a Kafka would put in one.

use kafka_protocol::messages::{EnvelopeRequest, EnvelopeResponse};
use tailrace_metadata::{Operation, Refusal};
use tailrace_protocol::wire::ThrottleField;
use tailrace_report::link::Request;

use super::context::Node;
use super::declaration::{Api, Handler, Profile};
use super::fields::invalid;
use super::footprint;
use super::needs::{DESCRIBE_TOPICS, Needs, NeedsOf};
use super::permit::{Permit, denial};
use super::threads::{OnControlWaiting, infallible};
use crate::catalog::Catalog;
use crate::link::envelope;
use crate::security::acl::Resource;

/// A link's keys and certificates are most of the largest.
const MAX_REQUEST_BYTES: usize = 1 << 20;

impl Api for EnvelopeRequest {
    type Thread = OnControlWaiting;
    const PROFILE: Profile = Profile::admin(0..=0).throttle(ThrottleField::Absent);
    const NEEDS: NeedsOf<Self> = |_| Needs::each(DESCRIBE_TOPICS);
    const HANDLER: Handler<Self> =
        |call, request| infallible(answer(call.context, call.permit, request));

    fn listing_bytes(&self, catalog: &Catalog) -> usize {
        footprint::of_all_unless(&None::<()>, catalog)
    }
}

async fn answer(node: &Node, permit: &Permit, request: EnvelopeRequest) -> EnvelopeResponse {
    envelope::response(serve(node, permit, &request.request_data).await)
}

async fn serve(node: &Node, permit: &Permit, data: &[u8]) -> Result<Vec<u8>, Refusal> {
    // The parser's own message may quote a secret.
    let request = Some(data).filter(|it| it.len() <= MAX_REQUEST_BYTES);
    let request = request.and_then(|it| serde_json::from_slice(it).ok());
    let request =
        request.ok_or_else(|| invalid("It is no request about links that this release knows."))?;
    let needed = match request {
        Request::Ancestors => None,
        Request::Progress { .. } | Request::CopyOffsets { .. } | Request::Await { .. } => {
            Some(Operation::ClusterAction)
        }
        _ => Some(Operation::Alter),
    };
    needed.map_or(Ok(()), |it| permit.access.check(it, Resource::CLUSTER)).map_err(denial)?;
    if let Request::Delete { name, with_topics: true } = &request {
        let catalog = node.catalogs.borrow().clone();
        if !catalog.settings.broker().delete_topic_enable {
            return Err(invalid("Topics cannot be deleted, since delete.topic.enable is false."));
        }
        if !permit.access.allows(Operation::Delete, Resource::CLUSTER) {
            let mut topics = catalog.image.following(catalog.image.link_named(name)?.id);
            topics
                .try_for_each(|it| {
                    permit.access.check(Operation::Delete, Resource::topic(&it.name))
                })
                .map_err(denial)?;
        }
    }
    node.links.serve(request, |topic| permit.shows(Resource::topic(topic))).await
}
