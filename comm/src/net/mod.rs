//! Sockets: authenticating connections, framing messages, and the thread that carries them.

pub(crate) mod frames;
pub(crate) mod interfaces;
pub(crate) mod links;
pub(crate) mod listener;
