//! `import`

/// What the `tailrace` command uses.
pub mod shared {}
