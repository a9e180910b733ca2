//! How the rows of one slice get their partitions.

use bytemuck::{Pod, Zeroable};
use gpushuffle_memory::Stream;

use crate::backend::Plan;
use crate::keys::Keys;
use crate::layout::{LaneId, Layout, Shape};
use crate::table::View;
use crate::{Error, Result};

pub(crate) enum Assignment {
    Hash(Keys),
    /// The slice's first row goes to this partition.
    RoundRobin(u32),
    Column(IdColumn),
    Runs(Vec<Run>),
}

/// The rows from the end of the run before to `end` go to one partition.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Run {
    pub(crate) end: usize,
    pub(crate) partition: usize,
}

/// The caller's own partition ids.
#[derive(Clone, Copy)]
pub(crate) struct IdColumn {
    column: usize,
    /// The first row's value.
    pub(crate) values: usize,
    /// The first row's bit, or zero if there are no nulls.
    pub(crate) validity: usize,
    pub(crate) width: usize,
    /// The stored bits of a valid id are below this, and those of a negative one are not.
    pub(crate) limit: usize,
}

impl IdColumn {
    pub(crate) fn lane(layout: &Layout, column: usize) -> Result<LaneId> {
        let (node, field) = (layout.columns[column].decoded(), layout.schema.field(column));
        match node.shape {
            Shape::Values(lane) if node.data_type.is_integer() => Ok(lane),
            _ => {
                let (column, data_type) = (field.name().clone(), field.data_type().clone());
                Err(Error::UnsupportedIds { column, data_type })
            }
        }
    }

    pub(crate) fn new(plan: &Plan, table: &View, column: usize) -> Result<Self> {
        let (layout, lane) = (&*plan.layout, Self::lane(&plan.layout, column)?);
        let (node, width) = (layout.columns[column].decoded(), layout.width(lane));
        let negative = node.data_type.is_signed_integer().then(|| 1 << (8 * width - 1));
        Ok(IdColumn {
            column,
            values: table.start(layout, lane).expect("only validity can be absent"),
            validity: node.validity.and_then(|lane| table.start(layout, lane)).unwrap_or(0),
            width,
            limit: plan.partitions().min(negative.unwrap_or(usize::MAX)),
        })
    }

    /// Fails with the error for a row whose id is not valid.
    ///
    /// # Safety
    /// The row must be within the column, which must be live and ready in the order of `stream`.
    pub(crate) unsafe fn refuse<T>(&self, plan: &Plan, stream: &Stream, row: usize) -> Result<T> {
        let (mut stored, mut bits, bit) = (0u64, u8::MAX, self.validity + row);
        // SAFETY: the caller's promise, and the copies end before their targets do.
        let copied = unsafe {
            stream.copy(&raw mut stored as usize, self.values + row * self.width, self.width).and(
                match self.validity {
                    0 => Ok(()),
                    _ => stream.copy(&raw mut bits as usize, bit / 8, 1),
                },
            )
        };
        stream.synchronize().and(copied)?;
        let spare = 64 - 8 * self.width;
        let value = match plan.layout.columns[self.column].decoded().data_type.is_signed_integer() {
            true => i128::from((stored << spare) as i64 >> spare),
            false => i128::from(stored),
        };
        Err(Error::InvalidPartitionId {
            column: plan.layout.schema.field(self.column).name().clone(),
            value: (bits >> (bit % 8) & 1 == 1).then_some(value),
            count: plan.partitions(),
        })
    }
}

/// The runs that split points make of a table's rows, without the empty ones.
pub(crate) fn runs_of_offsets(
    offsets: &[usize],
    rows: usize,
    partitions: usize,
) -> Result<Vec<Run>> {
    let refuse = |reason: String| Err(Error::InvalidOffsets { reason });
    if offsets.len() + 1 != partitions {
        let (given, wanted) = (offsets.len(), partitions - 1);
        return refuse(format!("{partitions} partitions take {wanted} of them, not {given}"));
    }
    let (mut runs, mut start) = (Vec::new(), 0);
    for (partition, &end) in offsets.iter().chain([&rows]).enumerate() {
        if end > rows {
            return refuse(format!("{end} is past the table's {rows} rows"));
        } else if end < start {
            return refuse(format!("{end} comes after {start}"));
        } else if end > start {
            runs.push(Run { end, partition });
        }
        start = end;
    }
    Ok(runs)
}
