//! Makes nulls of any type.

use std::sync::Arc;

use arrow_array::new_null_array;
use arrow_schema::{DataType, Field, Schema};
use gpushuffle_partition::Table;
use gpushuffle_partition::internal::{RawArray, RawData, raw_columns};

use crate::executor::Arena;
use crate::u32_array::U32Array;
use crate::{Executor, Result};

impl Executor {
    /// One row of nulls, with the types and the dictionaries of a table.
    pub fn null_row(&self, like: &Table) -> Result<Table> {
        let (mut arena, mut arrays, mut fields) = (self.arena(usize::MAX), Vec::new(), Vec::new());
        for (field, like) in like.schema().fields().iter().zip(raw_columns(like)) {
            arrays.push(arena.null(field.data_type(), Some(&like))?);
            fields.push(Field::new(field.name(), field.data_type().clone(), true));
        }
        // SAFETY: the arena keeps each array, which has its field's type.
        unsafe { arena.into_table(&Arc::new(Schema::new(fields)), &arrays, 1) }
    }
}

impl Arena<'_> {
    /// `len` nulls. They have the dictionaries of `like`, which must be of the same type.
    pub(crate) fn nulls(
        &mut self,
        data_type: &DataType,
        like: Option<&RawArray>,
        len: usize,
    ) -> Result<RawArray> {
        let mut scratch = self.executor.arena(usize::MAX);
        let null = scratch.null(data_type, like)?;
        // SAFETY: the scratch keeps the null live, and it has a row 0.
        unsafe { self.take(&null, &U32Array::filled(self.executor, len, 0)?) }
    }

    fn null(&mut self, data_type: &DataType, like: Option<&RawArray>) -> Result<RawArray> {
        let null = self.executor.upload(new_null_array(data_type, 1))?;
        let mut array = self.borrow(&null)?.columns[0].clone();
        // Every index in a null is null, and so is valid for any dictionary.
        like.inspect(|like| copy_dictionaries(&mut array, like));
        Ok(array)
    }
}

/// Gives an array, at every depth, the dictionary values of another of the same type.
fn copy_dictionaries(array: &mut RawArray, like: &RawArray) {
    match (&mut array.data, &like.data) {
        (RawData::Dictionary { values, .. }, RawData::Dictionary { values: theirs, .. }) => {
            *values = theirs.clone()
        }
        (RawData::List { items, .. }, RawData::List { items: theirs, .. }) => {
            copy_dictionaries(items, theirs)
        }
        (RawData::Struct(fields), RawData::Struct(theirs)) => {
            fields.iter_mut().zip(theirs).for_each(|(field, like)| copy_dictionaries(field, like))
        }
        _ => {}
    }
}
