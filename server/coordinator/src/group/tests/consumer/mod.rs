//! Consumer groups, with members of both protocols that behave as clients do.

mod assignors;
mod clients;
mod membership;
mod migration;
mod offsets;
mod random;
mod records;
