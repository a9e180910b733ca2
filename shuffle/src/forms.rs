//! The forms in which rows go into a shuffle and come out of it.

use arrow_array::RecordBatch;
use gpushuffle_partition::{Packing, Partitioner, Result, Table};

/// A [`RecordBatch`] on the host, or a [`Table`] on the device.
pub trait TableForm: Sealed {}

impl TableForm for RecordBatch {}
impl TableForm for Table {}

/// Out of callers' reach, so that it can change.
pub trait Sealed: Sized {
    #[doc(hidden)]
    fn packing<'a>(&'a self, partitioner: &'a Partitioner) -> Result<Packing<'a>>;
    #[doc(hidden)]
    fn from_table(table: Table) -> Result<Self>;
}

impl Sealed for RecordBatch {
    fn packing<'a>(&'a self, partitioner: &'a Partitioner) -> Result<Packing<'a>> {
        partitioner.packing_batch(self)
    }

    fn from_table(table: Table) -> Result<Self> {
        table.to_batch()
    }
}

impl Sealed for Table {
    fn packing<'a>(&'a self, partitioner: &'a Partitioner) -> Result<Packing<'a>> {
        partitioner.packing(self)
    }

    fn from_table(table: Table) -> Result<Self> {
        Ok(table)
    }
}
