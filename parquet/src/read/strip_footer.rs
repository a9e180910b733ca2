//! Strips a footer of every field that reading does not need.
//!
//! Some writers have put private fields under numbers that the format later assigned. Thrift's
//! readers skip a field of the wrong type, but the `parquet` crate fails on it.

use crate::thrift::{Input, LIST, STOP, STRUCT};

/// Which fields of a struct to keep, by number, and what to keep of each.
#[derive(Clone, Copy)]
enum Keep {
    All,
    Only(&'static [(u64, Keep)]),
}

use Keep::{All, Only};

/// `ColumnMetaData`: type, encodings, path, codec, value count, both sizes, and the offsets of the
/// data and dictionary pages.
const CHUNK_METADATA: Keep = Only(&[
    (1, All),
    (2, All),
    (3, All),
    (4, All),
    (5, All),
    (6, All),
    (7, All),
    (9, All),
    (11, All),
]);
const CHUNK: Keep = Only(&[(1, All), (2, All), (3, CHUNK_METADATA)]);
const ROW_GROUP: Keep = Only(&[(1, CHUNK), (2, All), (3, All)]);
/// `FileMetaData`: version, schema, row count, row groups, key-value metadata and `created_by`.
const FOOTER: Keep = Only(&[(1, All), (2, All), (3, All), (4, ROW_GROUP), (5, All), (6, All)]);

/// Returns `None` if the footer is not valid Thrift.
pub(super) fn strip_footer(footer: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    copy(&mut Input(footer), STRUCT, FOOTER, &mut out)?;
    Some(out)
}

fn copy(input: &mut Input<'_>, tag: u8, keep: Keep, out: &mut Vec<u8>) -> Option<()> {
    match (tag, keep) {
        (LIST, Only(_)) => {
            let (len, STRUCT) = Input(input.0).list()? else { return None };
            out.extend(input.bytes_of(Input::list)?);
            (0..len).try_for_each(|_| copy(input, STRUCT, keep, out))?;
        }
        (STRUCT, Only(kept)) => {
            input.fields(|input, number, tag| {
                let Some(&(_, keep)) = kept.iter().find(|field| field.0 == number) else {
                    return input.skip_field(tag).map(drop);
                };
                // The field's number is written in full, not as a delta, since the previous field
                // may have been dropped.
                out.extend([tag, (2 * number) as u8]);
                copy(input, tag, keep, out)
            })?;
            out.push(STOP);
        }
        _ => out.extend(input.skip_field(tag)?),
    }
    Some(())
}
