//! The forms in which rows go into a shuffle and come out of it.

use arrow_array::RecordBatch;
use gpushuffle_partition::{Packed, Partitioner, Result, Table};

/// A [`RecordBatch`] on the host, or a [`Table`] on the device.
pub trait TableForm: Sealed {}

impl TableForm for RecordBatch {}
impl TableForm for Table {}

/// Out of callers' reach, so that it can change.
pub trait Sealed: Sized {
    #[doc(hidden)]
    fn pack(&self, partitioner: &Partitioner) -> Result<Vec<Packed>>;
    #[doc(hidden)]
    fn from_table(table: Table) -> Result<Self>;
}

impl Sealed for RecordBatch {
    fn pack(&self, partitioner: &Partitioner) -> Result<Vec<Packed>> {
        partitioner.pack_batch(self)
    }

    fn from_table(table: Table) -> Result<Self> {
        table.to_batch()
    }
}

impl Sealed for Table {
    fn pack(&self, partitioner: &Partitioner) -> Result<Vec<Packed>> {
        partitioner.pack(self)
    }

    fn from_table(table: Table) -> Result<Self> {
        Ok(table)
    }
}
