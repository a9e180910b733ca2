//! Launches the kernels that store each row's partition id, by any scheme.

use bytemuck::{bytes_of_mut, cast_slice};
use gpushuffle_memory::Buffer;
use gpushuffle_memory::internal::Grid;

use super::abi::{self, COUNT_THREADS, FlatKeyKind, IdScheme, KEYS_PER_LAUNCH, padded};
use super::pass::Pass;
use super::{grid, launch};
use crate::assignment::{Assignment, IdColumn};
use crate::keys::{KeyKind, KeyStep, Keys};
use crate::layout::ROWS;
use crate::table::TableView;
use crate::{HashFunction, Result};

/// The address and the width of a table's key, if that is one integer without nulls. Hashing such a
/// key twice costs less than writing and reading its ids.
pub(super) fn plain_key(table: &TableView, assignment: &Assignment) -> Option<(usize, u32)> {
    let Assignment::Hash(keys) = assignment else { return None };
    let [KeyStep { kind: KeyKind::Fixed, width: width @ (4 | 8), validity: 0, values, .. }] =
        keys.steps[..]
    else {
        return None;
    };
    let first = values.wrapping_add(table.ranges[ROWS].start * width as usize);
    (keys.are_flat() && first.is_multiple_of(width as usize)).then_some((first, width))
}

impl Pass<'_> {
    /// Stores the rows' ids, and returns whether it has also counted each tile's rows.
    ///
    /// # Safety
    /// The assignment must be for the input's rows, and the input's `ids` must have room for an id
    /// per row, unless they are keys. Both must stay allocated in the order of the plan's stream.
    pub(super) unsafe fn assign(&self, assignment: &Assignment) -> Result<bool> {
        // SAFETY: the caller guarantees that the assignment's columns and the ids have the input's
        // rows. The uploaded runs are freed in the stream's order, so after the kernel that reads
        // them.
        unsafe {
            match assignment {
                Assignment::Hash(keys) if keys.are_flat() && !self.has_long_strings(keys) => {
                    return self.hash_columns(keys).map(|()| true);
                }
                Assignment::Hash(keys) => self.hash_rows(keys)?,
                Assignment::RoundRobin(first) => {
                    self.fill_ids(self.arguments(IdScheme::RoundRobin, *first))?
                }
                Assignment::Column(column) => self.copy_ids(column)?,
                Assignment::Runs(runs) => {
                    let (argument, runs) = (
                        self.arguments(IdScheme::Runs, runs.len() as u32),
                        self.upload(cast_slice(runs))?,
                    );
                    self.fill_ids(abi::FillIds { source: runs.address(), ..argument })?
                }
            }
        }
        Ok(false)
    }

    /// Whether the keys are better hashed with a thread per row. Otherwise one block hashes a whole
    /// group of tiles, which leaves most of a GPU idle if the rows are few and long.
    fn has_long_strings(&self, keys: &Keys) -> bool {
        const LONG_STRING_BYTES: usize = 256;
        keys.string_bytes > LONG_STRING_BYTES * self.input.table.rows()
    }

    /// # Safety
    /// The keys must be flat, and meet the conditions of [`Pass::assign`].
    unsafe fn hash_columns(&self, keys: &Keys) -> Result<()> {
        let plan = self.plan;
        let columns: Vec<_> = keys.steps.iter().map(|step| self.column(step)).collect();
        let launches = columns.len().div_ceil(KEYS_PER_LAUNCH);
        let hashes = (launches > 1).then(|| plan.context.allocate(4 * self.input.table.rows()));
        let hashes = hashes.transpose()?;
        for (index, columns) in columns.chunks(KEYS_PER_LAUNCH).enumerate() {
            let assign = abi::Assign {
                pass: self.argument,
                hashes: hashes.as_ref().map_or(0, |hashes| hashes.address()),
                resumes: u32::from(index > 0),
                finishes: u32::from(index + 1 == launches),

                key_count: columns.len() as u32,
                keys: padded(columns),
            };
            let grid = grid(self.argument.group_count as usize, COUNT_THREADS);
            // SAFETY: there is a block per group, the keys and the ids have the input's rows, and
            // `hashes` has a word per row whenever there are several launches.
            unsafe { launch(plan, &self.cuda.kernels.assign, grid, &assign)? };
        }
        Ok(())
    }

    fn column(&self, step: &KeyStep) -> abi::FlatKey {
        let (first, width) = (self.input.table.ranges[ROWS].start, step.width);
        let values = step.values.wrapping_add(first * width as usize);
        let is_word = matches!(width, 1 | 2 | 4 | 8) && values.is_multiple_of(width as usize);
        let kind = match step.kind {
            KeyKind::Bool => FlatKeyKind::Bool,
            KeyKind::Fixed if is_word => FlatKeyKind::Integer,
            KeyKind::Fixed => FlatKeyKind::FixedBytes,
            KeyKind::Float => FlatKeyKind::Float,
            KeyKind::String => FlatKeyKind::String,
            _ => FlatKeyKind::Null,
        };
        let validity = if step.validity == 0 { 0 } else { step.validity.wrapping_add(first) };
        abi::FlatKey { values, validity, string_bytes: step.operand, kind, width }
    }

    /// # Safety
    /// The keys must meet the conditions of [`Pass::assign`].
    unsafe fn hash_rows(&self, keys: &Keys) -> Result<()> {
        let steps = self.upload(cast_slice(&keys.steps))?;
        let argument = abi::HashRows {
            ids: self.ids(),
            steps: steps.address(),
            first_row: self.input.table.ranges[ROWS].start,
            step_count: keys.steps.len() as u32,
            seed: keys.seed,
            is_spark: u32::from(keys.function == HashFunction::Spark),
        };
        // SAFETY: the keys and the ids have the input's rows, `check_key` has bounded the keys'
        // depth, and `steps` is freed in the stream's order.
        unsafe { launch(self.plan, &self.cuda.kernels.hash_rows, self.row_grid(), &argument) }
    }

    /// # Safety
    /// The column must meet the conditions of [`Pass::assign`].
    unsafe fn copy_ids(&self, column: &IdColumn) -> Result<()> {
        let (context, mut row) = (&self.plan.context, u32::MAX);
        let mut first_invalid = context.allocate(size_of_val(&row))?;
        first_invalid.fill(u8::MAX)?;
        // SAFETY: the column and the ids have the input's rows, and `first_invalid` is a live word.
        // The kernel writes only the number of one of those rows to it.
        unsafe {
            self.fill_ids(abi::FillIds {
                source: column.values,
                validity: column.validity,
                first_invalid: first_invalid.address(),
                width: column.width as u32,
                ..self.arguments(IdScheme::Column, column.limit as u32)
            })?;
            first_invalid.read(0, bytes_of_mut(&mut row))?;
            if row == u32::MAX {
                Ok(())
            } else {
                column.reject(self.plan, context.stream(), row as usize)
            }
        }
    }

    /// # Safety
    /// `argument` must have this pass's ids, and the addresses that its scheme reads must cover the
    /// input's rows and stay allocated in the order of the plan's stream.
    unsafe fn fill_ids(&self, argument: abi::FillIds) -> Result<()> {
        // SAFETY: the kernel skips rows past the input's, and the caller guarantees the memory of
        // the rest.
        unsafe { launch(self.plan, &self.cuda.kernels.fill_ids, self.row_grid(), &argument) }
    }

    fn arguments(&self, scheme: IdScheme, operand: u32) -> abi::FillIds {
        let (source, validity, first_invalid, width) = Default::default();
        abi::FillIds { ids: self.ids(), source, validity, first_invalid, scheme, width, operand }
    }

    fn ids(&self) -> abi::Ids {
        let abi::Pass { ids: address, rows, id_width: width, modulus, .. } = self.argument;
        abi::Ids { address, rows, width, modulus }
    }

    fn row_grid(&self) -> Grid {
        grid(self.input.table.rows().div_ceil(COUNT_THREADS * abi::IDS_PER_THREAD), COUNT_THREADS)
    }

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        Ok(self.plan.context.upload(bytes.len(), &[(0, bytes)])?)
    }
}
