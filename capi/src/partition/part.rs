//! Parts, each of which is one partition's rows within a packed buffer.

use gpushuffle::partition::Part;

use super::packed::gsh_packed;
use crate::boundary::{
    Handle, Poisonable, SizedOut, call_on, call_on_into, free, handle, item, required, sized_struct,
};
use crate::error::{gsh_error, gsh_status};

/// One partition's rows within a packed buffer, which it keeps alive. Thread-safe.
pub struct gsh_part(Poisonable<Part>);
handle!(gsh_part, Part, "part");

/// A list of parts. Thread-safe.
pub struct gsh_part_list(Poisonable<Vec<Part>>);
handle!(gsh_part_list, Vec<Part>, "list");

/// A part's partition, rows and position.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_part_info {
    /// The size of this struct.
    pub struct_size: usize,
    /// The partition that the rows belong to.
    pub partition: usize,
    /// How many rows there are.
    pub num_rows: usize,
    /// Where the part, before any split, starts in `gsh_packed_data`: a multiple of 16.
    pub offset: usize,
    /// The part's length in `gsh_packed_data`, also a multiple of 16.
    pub len: usize,
}
sized_struct!(gsh_part_info, first_size = 40);

/// The number of parts, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_part_list_len(list: Option<&gsh_part_list>) -> usize {
    gsh_part_list::get(list).map_or(0, Vec::len)
}

/// A new handle on the part at `index`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_part_list_get(
    list: Option<&gsh_part_list>,
    index: usize,
    out: Option<&mut *mut gsh_part>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(list, out, error, |list| Ok(gsh_part::new(item(list, index)?.clone())))
}

/// Frees the list.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_part_list_free(list: Option<Box<gsh_part_list>>) {
    free(list);
}

/// Describes the part.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_part_get_info(
    part: Option<&gsh_part>,
    out: SizedOut<gsh_part_info>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(part, out, error, |part| {
        Ok(gsh_part_info {
            struct_size: 0,
            partition: part.partition().index(),
            num_rows: part.num_rows(),
            offset: part.byte_range().start,
            len: part.byte_range().len(),
        })
    })
}

/// A new handle on the packed buffer that holds the part.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_part_packed(
    part: Option<&gsh_part>,
    out: Option<&mut *mut gsh_packed>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(part, out, error, |part| Ok(gsh_packed::new(part.packed().clone())))
}

/// Splits a part into its first `rows` rows, or all if it has fewer, and the rest.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_part_split_at(
    part: Option<&gsh_part>,
    rows: usize,
    out_first: Option<&mut *mut gsh_part>,
    out_rest: Option<&mut *mut gsh_part>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(part, error, |part| {
        let outs = (required(out_first, "out_first")?, required(out_rest, "out_rest")?);
        let (first, rest) = part.split_at(rows);
        (*outs.0, *outs.1) = (gsh_part::new(first), gsh_part::new(rest));
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_part_free(part: Option<Box<gsh_part>>) {
    free(part);
}
