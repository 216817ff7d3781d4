//! Checks the layout of the workspace's code, as part of `cargo test`.
//!
//! - No files or folders of a crate import each other in a circle.
//! - One name means one type.
//! - Every file opens with a comment that says what it is for.

pub mod cycles;
pub mod module;
