//! Which images go where.

pub mod check;
mod copy;
pub mod run;
