//! Admin requests.
