//! Reorders a table so that the rows of each key are together.

use gpushuffle_partition::Table;

use super::groups::Groups;
use crate::{Executor, GatherMap, Result};

impl Executor {
    /// Lists all rows, key by key in the order of the keys' first rows, and in their order within each key.
    /// It also returns each key's first row, and its offset in the list followed by the number of rows.
    pub fn cluster(&self, table: &Table, keys: &[usize]) -> Result<([GatherMap; 2], Vec<u32>)> {
        let groups = Groups::new(self, &self.borrow(table)?, keys, true)?;
        let ([rows, offsets], mut on_host) =
            (groups.rows_and_offsets(self)?, vec![0; groups.count() + 1]);
        offsets.buffer.read(0, bytemuck::cast_slice_mut(&mut on_host))?;
        Ok((
            [rows, groups.first_rows].map(|rows| GatherMap { rows, table_rows: table.num_rows() }),
            on_host,
        ))
    }
}
