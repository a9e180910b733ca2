//! Stores each row's partition id, by any scheme.

use bytemuck::{bytes_of_mut, cast_slice};
use gpushuffle_memory::Buffer;
use gpushuffle_memory::internal::Grid;

use super::abi::{self, COUNT_THREADS, KEYS_PER_LAUNCH, Rule, padded};
use super::pass::Pass;
use super::{grid, launch};
use crate::assignment::{Assignment, IdColumn};
use crate::keys::{KeyKind, KeyStep, Keys};
use crate::layout::ROWS;
use crate::table::View;
use crate::{HashFunction, Result};

/// The address and the width of a table's key, if that is one integer without nulls. To hash such
/// a key twice costs less than to write and read its ids.
pub(super) fn plain_key(table: &View, assignment: &Assignment) -> Option<(usize, u32)> {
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
    /// Says whether it has also counted each tile's rows.
    ///
    /// # Safety
    /// The assignment must be of the source's rows, and live in the order of the plan's stream.
    pub(super) unsafe fn assign(&self, assignment: &Assignment) -> Result<bool> {
        // SAFETY: the caller's promise, and what is uploaded is freed in the stream's order.
        unsafe {
            match assignment {
                Assignment::Hash(keys) if keys.are_flat() && !self.has_long_strings(keys) => {
                    return self.hash_columns(keys).map(|()| true);
                }
                Assignment::Hash(keys) => self.hash_rows(keys)?,
                Assignment::RoundRobin(first) => {
                    self.identify(self.rule(Rule::RoundRobin, *first))?
                }
                Assignment::Column(column) => self.copy_ids(column)?,
                Assignment::Runs(runs) => {
                    let (rule, runs) =
                        (self.rule(Rule::Runs, runs.len() as u32), self.upload(cast_slice(runs))?);
                    self.identify(abi::Identify { source: runs.address(), ..rule })?
                }
            }
        }
        Ok(false)
    }

    /// A block hashes a whole group of tiles a column at a time, which leaves most of a GPU idle
    /// if the rows are few for their bytes.
    fn has_long_strings(&self, keys: &Keys) -> bool {
        const LONG_STRING_BYTES: usize = 256;
        keys.string_bytes > LONG_STRING_BYTES * self.source.table.rows()
    }

    unsafe fn hash_columns(&self, keys: &Keys) -> Result<()> {
        let plan = self.plan;
        let columns: Vec<_> = keys.steps.iter().map(|step| self.column(step)).collect();
        let launches = columns.len().div_ceil(KEYS_PER_LAUNCH);
        let hashes = (launches > 1).then(|| plan.context.allocate(4 * self.source.table.rows()));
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
            // SAFETY: the caller's promise.
            unsafe { launch(plan, &self.cuda.kernels.assign, grid, &assign)? };
        }
        Ok(())
    }

    fn column(&self, step: &KeyStep) -> abi::Key {
        let (first, width) = (self.source.table.ranges[ROWS].start, step.width);
        let values = step.values.wrapping_add(first * width as usize);
        let is_word = matches!(width, 1 | 2 | 4 | 8) && values.is_multiple_of(width as usize);
        let kind = match step.kind {
            KeyKind::Bool => abi::KeyKind::Bool,
            KeyKind::Fixed if is_word => abi::KeyKind::Integer,
            KeyKind::Fixed => abi::KeyKind::FixedBytes,
            KeyKind::Float => abi::KeyKind::Float,
            KeyKind::String => abi::KeyKind::String,
            _ => abi::KeyKind::Null,
        };
        let validity = if step.validity == 0 { 0 } else { step.validity.wrapping_add(first) };
        abi::Key { values, validity, string_bytes: step.detail, kind, width }
    }

    unsafe fn hash_rows(&self, keys: &Keys) -> Result<()> {
        let steps = self.upload(cast_slice(&keys.steps))?;
        let argument = abi::HashRows {
            ids: self.ids(),
            steps: steps.address(),
            first_row: self.source.table.ranges[ROWS].start,
            step_count: keys.steps.len() as u32,
            seed: keys.seed,
            is_spark: u32::from(keys.function == HashFunction::Spark),
        };
        // SAFETY: the caller's promise.
        unsafe { launch(self.plan, &self.cuda.kernels.hash_rows, self.row_grid(), &argument) }
    }

    unsafe fn copy_ids(&self, column: &IdColumn) -> Result<()> {
        let (context, mut row) = (&self.plan.context, u32::MAX);
        let mut first_invalid = context.allocate(size_of_val(&row))?;
        first_invalid.fill(u8::MAX)?;
        // SAFETY: the caller's promise, and the kernel names one of the rows.
        unsafe {
            self.identify(abi::Identify {
                source: column.values,
                validity: column.validity,
                first_invalid: first_invalid.address(),
                width: column.width as u32,
                ..self.rule(Rule::Column, column.limit as u32)
            })?;
            first_invalid.read(0, bytes_of_mut(&mut row))?;
            if row == u32::MAX {
                Ok(())
            } else {
                column.refuse(self.plan, context.stream(), row as usize)
            }
        }
    }

    unsafe fn identify(&self, argument: abi::Identify) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { launch(self.plan, &self.cuda.kernels.identify, self.row_grid(), &argument) }
    }

    fn rule(&self, rule: Rule, number: u32) -> abi::Identify {
        let (source, validity, first_invalid, width) = Default::default();
        abi::Identify { ids: self.ids(), source, validity, first_invalid, rule, width, number }
    }

    fn ids(&self) -> abi::Ids {
        let abi::Pass { ids: address, rows, id_width: width, modulus, .. } = self.argument;
        abi::Ids { address, rows, width, modulus }
    }

    fn row_grid(&self) -> Grid {
        grid(self.source.table.rows().div_ceil(COUNT_THREADS * abi::IDS_PER_THREAD), COUNT_THREADS)
    }

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        Ok(self.plan.context.upload(bytes.len(), &[(0, bytes)])?)
    }
}
