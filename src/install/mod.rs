//! Gets mirrorhook into a cluster.

mod binary;
mod pack;

pub use binary::Binary;
pub use pack::Packed;
