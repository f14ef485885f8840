//! Whether a container's move is due, and where to. Admission, the healer and `doctor` all ask here.

mod sources;

pub use sources::Sources;
