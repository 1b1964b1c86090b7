//! The same requests to Kafka and to Tailrace.
