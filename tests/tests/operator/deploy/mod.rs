//! `deploy`
