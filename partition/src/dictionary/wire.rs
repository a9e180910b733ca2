//! Serializes a partitioner's dictionaries, and merges them into another partitioner's.
//!
//! A dictionary's values are a table of one column, so they travel in the packed form. Each
//! dictionary is two frames: one with the dictionaries nested in its values, and one that holds a
//! frame for each packed slice. A frame is a 64-bit length and that many bytes.

use arrow_array::{ArrayRef, RecordBatch};

use super::{Remaps, Translation};
use crate::backend::Plan;
use crate::layout::DictionaryLayout;
use crate::table::{HostBatch, TableBuilder, batch_of};
use crate::{Error, Partitioner, Partitioning, Result};

pub(crate) fn encode(plan: &Plan) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for (layout, values) in plan.layout.dictionaries.iter().zip(plan.dictionaries.values()?) {
        let batch = RecordBatch::try_new(layout.values.schema.clone(), vec![values]);
        let (partitioner, mut slices) = (partitioner_of(plan, layout)?, Vec::new());
        for packed in partitioner.pack(&batch.expect("the values have the type"))? {
            let mut bytes = vec![0; packed.data().len()];
            packed.data().read(0, &mut bytes)?;
            push_frame(&mut slices, &bytes);
        }
        push_frame(&mut out, &partitioner.dictionary_bytes()?);
        push_frame(&mut out, &slices);
    }
    Ok(out)
}

/// Checks the bytes in full, and merges their entries into the plan's dictionaries.
pub(crate) fn merge(plan: &Plan, mut bytes: &[u8]) -> Result<Translation> {
    let one = |layout: &DictionaryLayout| -> Result<ArrayRef> {
        let (partitioner, mut entries) =
            (partitioner_of(plan, layout)?, TableBuilder::new(&layout.values));
        let nested = partitioner.merge_dictionaries(take_frame(&mut bytes)?)?;
        let mut slices = take_frame(&mut bytes)?;
        // A slice at a time, since the whole may be more than the device holds.
        while !slices.is_empty() {
            let parts = partitioner.decode_with(take_frame(&mut slices)?, &nested)?.parts(..)?;
            let slice = partitioner.unpack(&parts)?.to_batch()?;
            let slice = HostBatch::new(&layout.values, &slice)?;
            slice.append_to(&plan.context, &mut entries, None, &Remaps::NONE)?;
            layout.values.check_counts(&entries.counts)?;
        }
        let (entries, nested) =
            (entries.copy(&plan.context, &layout.values)?, partitioner.plan.dictionaries.values()?);
        Ok(batch_of(&plan.context, &layout.values, entries, &nested)?.column(0).clone())
    };
    let values = plan.layout.dictionaries.iter().map(one).collect::<Result<Vec<_>>>()?;
    if !bytes.is_empty() {
        return Err(Error::InvalidPacked { reason: "it has more dictionaries than the schema" });
    }
    let remaps = Remaps::of_merged(&plan.dictionaries.merge(&values)?);
    Ok(Translation { target: plan.dictionaries.clone(), remaps })
}

fn partitioner_of(plan: &Plan, layout: &DictionaryLayout) -> Result<Partitioner> {
    let schema = layout.values.schema.clone();
    let partitioner = Partitioner::new(&plan.context, schema, &Partitioning::single())?;
    Ok(partitioner.for_capacity(plan.capacity.unwrap_or(usize::MAX)))
}

fn push_frame(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend(bytes.len().to_le_bytes());
    out.extend(bytes);
}

fn take_frame<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let mut take = || {
        let (len, rest) = bytes.split_first_chunk()?;
        let (frame, rest) = rest.split_at_checked(usize::from_le_bytes(*len))?;
        *bytes = rest;
        Some(frame)
    };
    take().ok_or(Error::InvalidPacked { reason: "a dictionary is cut short" })
}
