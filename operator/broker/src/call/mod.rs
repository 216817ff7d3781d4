//! Runs one call on its copies.

pub mod evidence;
pub mod outcome;
pub mod run;
pub mod running_copy;
