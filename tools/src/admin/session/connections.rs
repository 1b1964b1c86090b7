//! One connection to each address, opened when it is first needed, and the versions spoken on it.

use std::collections::HashMap;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;
use tailrace_protocol::client::{ClientError, Connection, Dialer};

use super::addresses::Address;

pub struct Connections {
    dialer: Dialer,
    client_id: String,
    open: HashMap<Address, Connection>,
}

impl Connections {
    pub fn new(dialer: Dialer, client_id: String) -> Connections {
        Connections { dialer, client_id, open: HashMap::new() }
    }

    /// A call that fails or is dropped closes its connection, where the answer might yet arrive.
    pub async fn call<R: Request>(
        &mut self,
        address: &Address,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response, ClientError> {
        let mut connection = match self.open.remove(address) {
            Some(connection) => connection,
            None => self.dialer.connect(&address.0, address.1, &self.client_id).await?,
        };
        connection.set_timeout(Duration::from_millis(timeout.as_millis() as u64));
        let version = connection.versions::<R>()?.max.min(highest_version::<R>());
        let response = connection.call_version(request, version).await?;
        self.open.insert(address.clone(), connection);
        Ok(response)
    }
}

/// Later versions name topics by id, or take several groups or members at once.
fn highest_version<R: Request>() -> i16 {
    match ApiKey::try_from(R::KEY) {
        Ok(ApiKey::Produce | ApiKey::Fetch) => 12,
        Ok(ApiKey::OffsetCommit) => 8,
        Ok(ApiKey::OffsetFetch) => 7,
        Ok(ApiKey::DeleteTopics | ApiKey::DescribeGroups) => 5,
        Ok(ApiKey::FindCoordinator) => 3,
        Ok(ApiKey::LeaveGroup) => 2,
        _ => i16::MAX,
    }
}
