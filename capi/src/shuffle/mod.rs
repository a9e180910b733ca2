//! The table shuffler and the byte shuffler.

pub mod shuffler;
pub mod insert;
pub mod extract;
pub mod streams;
pub mod byte_shuffler;
pub mod messages;
