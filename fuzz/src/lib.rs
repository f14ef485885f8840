//! The pure modules, compiled from their own sources so that the product need not export them.

#[path = "../../src/admission/mod.rs"]
pub mod admission;
#[path = "../../src/image/mod.rs"]
pub mod image;
#[path = "../../src/rules/mod.rs"]
pub mod rules;
#[path = "../../src/text.rs"]
pub mod text;
