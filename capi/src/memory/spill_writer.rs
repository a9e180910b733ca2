//! Writes a spillable piece by piece from the device, so that the device never holds all of it.

use gpushuffle::memory::SpillWriter;

use super::buffer::gsh_buffer;
use super::context::gsh_context;
use super::spillable::gsh_spillable;
use crate::boundary::{Exclusive, Handle, Poisonable, call_on, call_on_into, free, handle};
use crate::error::{gsh_error, gsh_status};

/// Writes a spillable to host memory or disk, piece by piece. One thread at a time may use it.
pub struct gsh_spill_writer(Poisonable<Exclusive<PartialWrite>>);
handle!(gsh_spill_writer, Exclusive<PartialWrite>, "writer");

pub(crate) struct PartialWrite {
    writer: SpillWriter,
    bytes_left: usize,
}

/// Every piece appended to a `gsh_spill_writer`, except the last, must be a multiple of this many
/// bytes.
pub const GSH_SPILL_PIECE_MULTIPLE: usize = 8192;
const _: () = assert!(GSH_SPILL_PIECE_MULTIPLE.is_multiple_of(SpillWriter::PIECE_MULTIPLE));

/// Reserves `len` bytes in host memory, or on disk if the host has no room.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spill_writer_new(
    context: Option<&gsh_context>,
    len: usize,
    out: Option<&mut *mut gsh_spill_writer>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        let partial = PartialWrite { writer: context.spill_writer(len)?, bytes_left: len };
        Ok(gsh_spill_writer::new(Exclusive::new(partial)))
    })
}

/// Appends the first `len` bytes of a buffer from `gsh_context_allocate`, and waits for the copy.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spill_writer_append(
    writer: Option<&gsh_spill_writer>,
    source: Option<&gsh_buffer>,
    len: usize,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(writer, error, |partial| {
        let mut partial = partial.lock()?;
        partial.writer.append(&*gsh_buffer::get(source)?.lock()?, len)?;
        partial.bytes_left -= len;
        Ok(())
    })
}

/// Returns the spillable, once all its bytes have been appended. This consumes the writer.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spill_writer_finish(
    writer: Option<&gsh_spill_writer>,
    out: Option<&mut *mut gsh_spillable>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(writer, out, error, |partial| {
        let bytes_left = partial.lock()?.bytes_left;
        if bytes_left > 0 {
            return Err(gsh_error::invalid(format!("{bytes_left} bytes are still to be written")));
        }
        Ok(gsh_spillable::new(partial.take()?.writer.finish()?.into()))
    })
}

/// Frees the handle. An unfinished writer's space is freed with it.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spill_writer_free(writer: Option<Box<gsh_spill_writer>>) {
    free(writer);
}
