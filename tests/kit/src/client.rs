//! A blocking face on the wire client, with the exchanges that most tests need.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{FetchRequest, TopicName};
use kafka_protocol::protocol::Request;
use rustls::ClientConfig;
use tailrace_protocol::client::{ClientError, Connection, Dialer, Limits, SecurityProtocol};
use tokio::runtime::Runtime;

use crate::batches;
use crate::requests::{self, LATEST, Topic};
use crate::wait::{PATIENCE, eventually};

/// `value` if `error_code` is 0, or else the error by name.
pub fn outcome<T>(error_code: i16, value: T) -> Result<T, ResponseError> {
    ResponseError::try_from_code(error_code).map_or(Ok(value), Err)
}

/// One connection. Unless a version is given, requests go in the highest shared one.
pub struct Client {
    connection: Connection,
    runtime: Runtime,
}

impl Client {
    /// Connects and learns the broker's versions.
    pub fn connect(address: &str) -> Client {
        Client::try_connect(address).unwrap()
    }

    /// [`Client::connect`], to a broker that may be gone.
    pub fn try_connect(address: &str) -> Result<Client, ClientError> {
        Client::open(address, "tailrace-tests")
    }

    /// [`Client::connect`], with this client id.
    pub fn connect_as(address: &str, client_id: &str) -> Client {
        Client::open(address, client_id).unwrap()
    }

    /// [`Client::connect`], through TLS. The address must be numeric.
    pub fn connect_tls(address: &str, config: &ClientConfig) -> Client {
        Client::try_connect_tls(address, config).unwrap()
    }

    /// [`Client::connect_tls`], where either side may refuse.
    pub fn try_connect_tls(address: &str, config: &ClientConfig) -> Result<Client, ClientError> {
        let dialer = Dialer::new(SecurityProtocol::Ssl, Some(Arc::new(config.clone())), None)?;
        Client::dial(&dialer, address)
    }

    /// [`Client::try_connect`], through whatever the dialer has. The address must be numeric.
    pub fn dial(dialer: &Dialer, address: &str) -> Result<Client, ClientError> {
        let address: SocketAddr = address.parse().unwrap();
        let mut limits = Limits::default();
        limits.timeout = PATIENCE;
        let (dialer, host) = (dialer.clone().with_limits(limits), address.ip().to_string());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let connection =
            runtime.block_on(dialer.connect(&host, address.port(), "tailrace-tests"))?;
        Ok(Client { connection, runtime })
    }

    fn open(address: &str, client_id: &str) -> Result<Client, ClientError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let mut connection = runtime.block_on(Connection::connect(address, client_id))?;
        connection.set_timeout(PATIENCE);
        Ok(Client { connection, runtime })
    }

    /// Every version of `R` that the broker advertises and we can encode, but for those that need topic
    /// ids in a group's offsets.
    pub fn versions<R: Request>(&self) -> RangeInclusive<i16> {
        let versions = self.connection.versions::<R>().unwrap();
        versions.min..=versions.max
    }

    /// One request and its response.
    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.call_version(request, *self.versions::<R>().end())
    }

    /// One request and its response, in `version`.
    #[track_caller]
    pub fn call_version<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.try_call_version(request, version).unwrap()
    }

    /// [`Client::call_version`], for a request that the broker may hang up on.
    pub fn try_call_version<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, ClientError> {
        self.runtime.block_on(self.connection.call_version(request, version))
    }

    /// Sends without waiting, and returns the correlation id.
    #[track_caller]
    pub fn send<R: Request>(&mut self, request: &R) -> i32 {
        self.try_send(request).unwrap()
    }

    /// [`Client::send`], on a connection that may be closed.
    pub fn try_send<R: Request>(&mut self, request: &R) -> Result<i32, ClientError> {
        let version = *self.versions::<R>().end();
        self.runtime.block_on(self.connection.send(request, version))
    }

    /// The next response, which must answer the request with this correlation id.
    #[track_caller]
    pub fn receive<R: Request>(&mut self, correlation_id: i32) -> R::Response {
        self.try_receive::<R>(correlation_id).unwrap()
    }

    /// [`Client::receive`], on a connection that may be closed.
    #[track_caller]
    pub fn try_receive<R: Request>(&mut self, id: i32) -> Result<R::Response, ClientError> {
        let version = *self.versions::<R>().end();
        let (found, response) = self.runtime.block_on(self.connection.receive::<R>(version))?;
        assert_eq!(found, id, "a response is out of order");
        Ok(response)
    }

    /// Sends bytes as they are.
    pub fn send_raw(&mut self, bytes: &[u8]) -> Result<(), ClientError> {
        self.runtime.block_on(self.connection.send_raw(bytes))
    }

    /// The next frame, without its length.
    pub fn receive_frame(&mut self) -> Result<Bytes, ClientError> {
        self.runtime.block_on(self.connection.receive_frame())
    }

    /// Whether the broker closes the connection without sending anything more.
    pub fn is_closed(&mut self) -> bool {
        matches!(self.receive_frame(), Err(ClientError::Closed))
    }

    /// Whether nothing arrives for a moment. A slow broker can only make this true.
    pub fn stays_silent(&mut self) -> bool {
        self.connection.set_timeout(Duration::from_millis(150));
        let received = self.receive_frame();
        self.connection.set_timeout(PATIENCE);
        matches!(received, Err(ClientError::TimedOut(_)))
    }

    /// Creates a topic with a new name, and waits until it can be used.
    pub fn create_topic(&mut self, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        self.create_named(&requests::unique_name(), partitions, settings)
    }

    /// [`Client::create_topic`], with the given name.
    pub fn create_named(
        &mut self,
        name: &TopicName,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Topic {
        let request = requests::create_topics([requests::new_topic(name, partitions, settings)]);
        let created = self.call(&request).topics.remove(0);
        assert_eq!(created.error_code, 0, "{created:?}");
        let topic = Topic { name: name.clone(), id: created.topic_id };
        // Kafka's controller may answer before its broker has heard.
        for partition in 0..partitions {
            eventually("the partition has a leader", || self.fetch(&topic, partition, 0).ok());
        }
        topic
    }

    /// Deletes a topic, and waits until it is gone.
    pub fn delete_topic(&mut self, topic: &Topic) {
        let deleted = self.call(&requests::delete_topic(&topic.name, 6));
        assert_eq!(deleted.responses[0].error_code, 0, "{deleted:?}");
        eventually("the topic is gone", || self.describe(&topic.name).err());
    }

    /// A topic's metadata. Asking does not create it.
    pub fn describe(&mut self, name: &TopicName) -> Result<MetadataResponseTopic, ResponseError> {
        let topic = self.call(&requests::metadata(&[name])).topics.remove(0);
        outcome(topic.error_code, topic)
    }

    /// Partition 0's leader epoch.
    pub fn leader_epoch(&mut self, topic: &Topic) -> i32 {
        self.describe(&topic.name).unwrap().partitions[0].leader_epoch
    }

    /// A new producer id, whose epoch is 0.
    pub fn new_producer(&mut self) -> i64 {
        // Kafka refuses until it has its first block of ids.
        eventually("the broker has a producer id", || {
            let response = self.call(&requests::init_producer_id());
            outcome(response.error_code, response.producer_id.0).ok()
        })
    }

    /// Writes a batch, and returns its first offset.
    #[track_caller]
    pub fn produce(
        &mut self,
        topic: &Topic,
        partition: i32,
        batch: Bytes,
    ) -> Result<i64, ResponseError> {
        let response = self.produce_in_full(topic, partition, batch);
        outcome(response.error_code, response.base_offset)
    }

    /// Writes a batch, and returns all that the broker said of it.
    #[track_caller]
    pub fn produce_in_full(
        &mut self,
        topic: &Topic,
        partition: i32,
        batch: Bytes,
    ) -> PartitionProduceResponse {
        let mut response = self.call(&requests::produce(topic, [(partition, batch)]));
        response.responses.remove(0).partition_responses.remove(0)
    }

    /// Reads one partition, without waiting.
    pub fn fetch(
        &mut self,
        topic: &Topic,
        partition: i32,
        offset: i64,
    ) -> Result<PartitionData, ResponseError> {
        let data = self.fetch_partitions(&requests::fetch(topic, [(partition, offset)])).remove(0);
        outcome(data.error_code, data)
    }

    /// The partitions in a fetch's response, in their order.
    #[track_caller]
    pub fn fetch_partitions(&mut self, request: &FetchRequest) -> Vec<PartitionData> {
        let response = self.call(request);
        assert_eq!(response.error_code, 0);
        response.responses.into_iter().flat_map(|topic| topic.partitions).collect()
    }

    /// Every value in a partition, whose offsets must count up from 0.
    pub fn read_all(&mut self, topic: &Topic, partition: i32) -> Vec<String> {
        let mut values = Vec::new();
        loop {
            let data = self.fetch(topic, partition, values.len() as i64).unwrap();
            let records = batches::records(&data);
            if records.is_empty() {
                assert_eq!(data.high_watermark, values.len() as i64);
                return values;
            }
            for record in records {
                assert_eq!(record.offset, values.len() as i64);
                values.push(record.value);
            }
        }
    }

    /// ListOffsets for one timestamp.
    pub fn list_offset(
        &mut self,
        topic: &Topic,
        partition: i32,
        timestamp: i64,
    ) -> Result<ListOffsetsPartitionResponse, ResponseError> {
        let mut response = self.call(&requests::list_offsets(topic, partition, timestamp));
        let found = response.topics.remove(0).partitions.remove(0);
        outcome(found.error_code, found)
    }

    /// The offset that a partition's next record will get.
    pub fn end_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        self.list_offset(topic, partition, LATEST).unwrap().offset
    }
}
