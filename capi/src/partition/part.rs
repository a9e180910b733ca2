//! One partition's rows within packed bytes.

use gpushuffle::partition::Part;

use super::packed::gsh_packed;
use crate::boundary::{
    Guarded, Handle, call_on, fill_from, free, handle, item, make_from, required, sized_struct,
};
use crate::error::{gsh_error, gsh_status};

/// Some of one partition's rows, which keep their packed bytes alive. Any threads may use it at
/// once.
pub struct gsh_part(Guarded<Part>);
handle!(gsh_part, Part, "part");

/// Parts, in order. Any threads may use it at once.
pub struct gsh_part_list(Guarded<Vec<Part>>);
handle!(gsh_part_list, Vec<Part>, "list");

/// What a part holds.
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
    /// Its length there, a multiple of 16 too.
    pub len: usize,
}
sized_struct!(gsh_part_info, first_size = 40);

/// How many items there are. Null has none.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_part_list_len(list: Option<&gsh_part_list>) -> usize {
    gsh_part_list::get(list).map_or(0, Vec::len)
}

/// A new handle on an item.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_part_list_get(
    list: Option<&gsh_part_list>,
    index: usize,
    out: Option<&mut *mut gsh_part>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(list, out, error, |list| Ok(gsh_part::new(item(list, index)?.clone())))
}

/// Frees the list.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_part_list_free(list: Option<Box<gsh_part_list>>) {
    free(list);
}

/// What the part holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_part_get_info(
    part: Option<&gsh_part>,
    out: *mut gsh_part_info,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    let describe = |part: &Part| {
        Ok(gsh_part_info {
            struct_size: 0,
            partition: part.partition().index(),
            num_rows: part.num_rows(),
            offset: part.byte_range().start,
            len: part.byte_range().len(),
        })
    };
    // SAFETY: the header's contract.
    unsafe { fill_from(part, out, error, describe) }
}

/// A new handle on what it is part of.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_part_packed(
    part: Option<&gsh_part>,
    out: Option<&mut *mut gsh_packed>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(part, out, error, |part| Ok(gsh_packed::new(part.packed().clone())))
}

/// The first `rows` rows, or all if there are fewer, and the others.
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
