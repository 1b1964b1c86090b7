//! The broker's own reads and writes of internal topics.
