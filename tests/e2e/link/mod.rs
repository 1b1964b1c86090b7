//! Links between two Tailrace clusters, through the `tailrace` command. Kafka as the source, and real
//! clients that move over, are in `tests/interop`.

mod cluster;
mod copying;
mod promoting;
pub mod rig;
mod rights;
mod standby;
mod stops;
