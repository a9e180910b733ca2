//! Sockets: who gets in, how messages are framed, and the thread that carries them.

pub(crate) mod door;
pub(crate) mod frames;
pub(crate) mod interfaces;
pub(crate) mod links;
