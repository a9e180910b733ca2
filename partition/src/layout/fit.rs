//! Checks whether rows of another schema are compatible with a layout.

use arrow_schema::{DataType, Field, SchemaRef};

use super::Layout;
use crate::{Error, Result};

impl Layout {
    /// Checks that `other` has the same column names, types and nullability, and so the same column
    /// buffers.
    #[inline]
    pub(crate) fn check_same(&self, other: &Layout) -> Result<()> {
        if std::ptr::eq(self, other) { Ok(()) } else { self.check_equal(other) }
    }

    fn check_equal(&self, other: &Layout) -> Result<()> {
        self.check_columns(&other.schema, |index| other.schema.field(index).is_nullable())?;
        for (ours, theirs) in self.schema.fields().iter().zip(other.schema.fields()) {
            if ours.data_type() != theirs.data_type() {
                return type_mismatch(theirs, ours);
            } else if ours.is_nullable() != theirs.is_nullable() {
                return mismatch(format!("column {:?} is not nullable", ours.name()));
            }
        }
        Ok(())
    }

    /// Checks that `schema` has the layout's column names, that its types [fit](fits) the layout's,
    /// and that `has_nulls` is false for each column that the layout does not allow nulls in.
    pub(crate) fn check_columns(
        &self,
        schema: &SchemaRef,
        has_nulls: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let (ours, theirs) = (self.schema.fields(), schema.fields());
        if ours.len() != theirs.len() {
            return mismatch(format!("it has {} columns, not {}", theirs.len(), ours.len()));
        }
        for (index, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
            let name = ours.name();
            if theirs.name() != name {
                return mismatch(format!("column {index} is {:?}, not {name:?}", theirs.name()));
            } else if !fits(theirs.data_type(), ours.data_type()) {
                return type_mismatch(theirs, ours);
            } else if !ours.is_nullable() && has_nulls(index) {
                return mismatch(format!("column {name:?} cannot hold nulls"));
            }
        }
        Ok(())
    }
}

/// Whether every array of type `found` is also a valid array of type `wanted`. The types need not
/// be equal, because libraries name list items as they like, and cuDF marks a field nullable only
/// in the tables where it has nulls.
pub(crate) fn fits(found: &DataType, wanted: &DataType) -> bool {
    use DataType::*;
    let holds = |found: &Field, wanted: &Field| {
        (wanted.is_nullable() || !found.is_nullable())
            && fits(found.data_type(), wanted.data_type())
    };
    let fits_named =
        |found: &Field, wanted: &Field| found.name() == wanted.name() && holds(found, wanted);
    match (found, wanted) {
        (List(found), List(wanted))
        | (LargeList(found), LargeList(wanted))
        | (ListView(found), ListView(wanted))
        | (LargeListView(found), LargeListView(wanted)) => holds(found, wanted),
        (FixedSizeList(found, size), FixedSizeList(wanted, same)) => {
            size == same && holds(found, wanted)
        }
        (Map(found, is_sorted), Map(wanted, same)) => match (found.data_type(), wanted.data_type())
        {
            (Struct(ours), Struct(theirs)) if is_sorted == same && ours.len() == theirs.len() => {
                found.is_nullable() == wanted.is_nullable()
                    && ours.iter().zip(theirs).all(|(found, wanted)| holds(found, wanted))
            }
            _ => false,
        },
        (Struct(found), Struct(wanted)) => {
            found.len() == wanted.len() && found.iter().zip(wanted).all(|(a, b)| fits_named(a, b))
        }
        (Union(found, mode), Union(wanted, same)) => {
            (mode == same && found.len() == wanted.len())
                && found.iter().zip(wanted.iter()).all(|(a, b)| a.0 == b.0 && fits_named(a.1, b.1))
        }
        (RunEndEncoded(ends, found), RunEndEncoded(same, wanted)) => {
            ends.data_type() == same.data_type() && holds(found, wanted)
        }
        (Dictionary(index, found), Dictionary(same, wanted)) => {
            index == same && fits(found, wanted)
        }
        _ => found == wanted,
    }
}

fn type_mismatch(found: &Field, wanted: &Field) -> Result<()> {
    mismatch(format!(
        "column {:?} is {}, not {}",
        wanted.name(),
        found.data_type(),
        wanted.data_type()
    ))
}

fn mismatch(difference: String) -> Result<()> {
    Err(Error::SchemaMismatch { difference })
}
