//! Live settings.
