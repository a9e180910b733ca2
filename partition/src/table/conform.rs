//! Gives a table the fields of another schema that it fits, without a copy.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{ArrayRef, make_array};
use gpushuffle_memory::Context;

use super::raw::SharedTable;
use super::{Storage, Table, TableView};
use crate::layout::{BufferId, DictionaryLayout, Layout, Node};
use crate::rows::retyped;
use crate::{Error, Result};

impl Table {
    /// Checks the table's schema and device, and returns the same rows under the layout `to`.
    pub(crate) fn conformed(&self, context: &Context, to: &Arc<Layout>) -> Result<Cow<'_, Table>> {
        let (ours, theirs) = (self.context.device(), context.device());
        if ours != theirs {
            let (table, expected) = (ours.to_string(), theirs.to_string());
            return Err(Error::WrongDevice { table, expected });
        } else if self.schema().fields() == to.schema.fields() {
            return Ok(Cow::Borrowed(self));
        }
        let (from, view) = (&*self.layout, self.view());
        let bitmap = |index: usize| {
            from.columns[index].validity.filter(|&buffer| view.bases[buffer].is_some())
        };
        let mut wanted = to.schema.fields().iter().take(from.columns.len()).enumerate();
        let may_lose_nulls =
            wanted.any(|(index, field)| !field.is_nullable() && bitmap(index).is_some());
        let nulls = if may_lose_nulls { self.null_counts()? } else { Vec::new() };
        to.check_columns(&from.schema, |index| bitmap(index).is_some_and(|id| nulls[id] > 0))?;

        let mut unpaired = [Vec::new(), Vec::new()];
        find_unpaired([&from.columns, &to.columns], &mut unpaired);
        let [old, new] = [(from, &unpaired[0]), (&**to, &unpaired[1])].map(|(layout, unpaired)| {
            layout.buffer_ids().filter(|buffer| unpaired.binary_search(buffer).is_err())
        });
        let mut bases = vec![None; to.buffers.len()];
        old.zip(new).for_each(|(old, new)| bases[new] = view.bases[old]);
        let view = TableView { bases, ..view.into_owned() };
        let shared = SharedTable { view, _owner: Arc::new(self.clone()) };

        let entries = |(values, wanted): (&ArrayRef, &DictionaryLayout)| {
            match wanted.values.schema.field(0).data_type() {
                same if same == values.data_type() => values.clone(),
                // SAFETY: `check_columns` has found that the dictionary's type fits, and so its
                // values' type does.
                other => make_array(unsafe { retyped(values.to_data(), other) }),
            }
        };
        Ok(Cow::Owned(Table {
            context: self.context.clone(),
            layout: to.clone(),
            storage: Storage::Shared(Arc::new(shared)),
            dictionaries: self.dictionaries.iter().zip(&to.dictionaries).map(entries).collect(),
        }))
    }
}

/// Finds, in order, the validity buffers that only one side has. All other buffers pair up.
fn find_unpaired([old, new]: [&[Node]; 2], unpaired: &mut [Vec<BufferId>; 2]) {
    for (old, new) in old.iter().zip(new) {
        unpaired[0].extend(old.validity.filter(|_| new.validity.is_none()));
        unpaired[1].extend(new.validity.filter(|_| old.validity.is_none()));
        find_unpaired([old.children(), new.children()], unpaired);
    }
}
