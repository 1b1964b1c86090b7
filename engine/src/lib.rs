//! A log storage engine on io_uring.
