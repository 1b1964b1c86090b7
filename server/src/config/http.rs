//! The names under which the HTTP listener answers.
