//! The forms in which rows come out of a shuffle.

use arrow_array::RecordBatch;
use gpushuffle_partition::ffi::ArrowDeviceArray;
use gpushuffle_partition::{Result, Table};

/// What an extraction gives: a [`RecordBatch`] on the host, a [`Table`] on the device, or an
/// [`ArrowDeviceArray`] on the device for another library. The rows count as taken only once they
/// have that form, so a copy that finds no room loses none. See the [crate's example](crate).
pub trait TableForm: FromTable {}

impl TableForm for RecordBatch {}
impl TableForm for Table {}
impl TableForm for ArrowDeviceArray {}

/// Makes a [`TableForm`] from a table on the device. Callers cannot name it, so it can change.
pub trait FromTable: Sized {
    /// Whether the form counts against the host limit.
    const IS_ON_HOST: bool = false;

    /// Converts the table.
    fn from_table(table: Table) -> Result<Self>;
}

impl FromTable for RecordBatch {
    const IS_ON_HOST: bool = true;

    fn from_table(table: Table) -> Result<Self> {
        table.to_batch()
    }
}

impl FromTable for Table {
    fn from_table(table: Table) -> Result<Self> {
        Ok(table)
    }
}

impl FromTable for ArrowDeviceArray {
    fn from_table(table: Table) -> Result<Self> {
        table.to_device_array()
    }
}
