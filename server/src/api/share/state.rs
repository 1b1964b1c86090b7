//! The requests that brokers send a share coordinator.

use std::collections::BTreeMap;

use kafka_protocol::messages::{
    DeleteShareGroupStateRequest, InitializeShareGroupStateRequest, ReadShareGroupStateRequest,
    ReadShareGroupStateSummaryRequest, WriteShareGroupStateRequest,
};
use tailrace_coordinator::share::StateRequest;
use tailrace_metadata::{Operation, Refusal};
use tailrace_protocol::wire::ThrottleField;

use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::needs::{Needs, NeedsOf};
use crate::api::threads::{OnControl, infallible};

macro_rules! declare {
    ($($request:ident: $versions:expr),+) => {$(
        impl Api for $request {
            type Thread = OnControl;
            const PROFILE: Profile = Profile::client($versions).throttle(ThrottleField::Absent);
            const NEEDS: NeedsOf<Self> = |_| Needs::cluster(Operation::ClusterAction, refuse);
            const HANDLER: Handler<Self> = |call, request| infallible(serve(call.context, request));
        }
    )+};
}

declare!(
    InitializeShareGroupStateRequest: 0..=0,
    ReadShareGroupStateRequest: 0..=0,
    WriteShareGroupStateRequest: 0..=1,
    DeleteShareGroupStateRequest: 0..=0,
    ReadShareGroupStateSummaryRequest: 0..=1
);

fn refuse<R: StateRequest>(request: R, _version: i16, refusal: Refusal) -> R::Response {
    let (_, asked) = request.open();
    R::respond(asked.into_iter().map(|(key, _)| (key, Err(refusal.code))).collect())
}

/// A partition that is named again is answered once, so a response is no larger than what is stored.
async fn serve<R: StateRequest>(node: &Node, request: R) -> R::Response {
    let (group, named) = request.open();
    let (mut asked, mut answers) = (Vec::new(), Vec::new());
    for (key, part) in BTreeMap::from_iter(named) {
        match part {
            Ok(part) => asked.push((key, part)),
            Err(code) => answers.push((key, Err(code))),
        }
    }
    answers.extend(node.share_states.coordinator.serve::<R>(&group, asked).await);
    R::respond(answers)
}
