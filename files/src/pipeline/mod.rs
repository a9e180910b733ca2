//! The threads between files and an operation, in both directions, and their shares of memory.
//!
//! Each thread takes a task through all its steps. So while some read or write bytes, others wait
//! for the device.

mod budget;
mod queues;
mod read;
mod tasks;
mod write;

pub(crate) use self::budget::{Budgets, Demand, ReadBudget};
pub(crate) use self::read::Readers;
pub(crate) use self::write::Writers;
