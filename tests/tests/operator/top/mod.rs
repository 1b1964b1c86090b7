//! `top`
