//! Copies between the host and the device: straight if the host's side is pinned, and else staged.

use std::ops::Range;

use super::staging::{copy_out, for_each_overlap};
use super::{Context, Core};
use crate::resource::MemoryKind;
use crate::{Buffer, Error, Result, Stream};

/// Below this, asking the driver about a piece and waiting for its copy cost more than staging it.
const SMALLEST_STRAIGHT_UPLOAD: usize = 256 << 10;

/// A stretch of an upload.
struct Stretch<'a> {
    offset: usize,
    len: usize,
    /// None for zeros.
    bytes: Option<&'a [u8]>,
    is_pinned: bool,
}

impl Context {
    /// A device buffer of `len` bytes, with each piece at its offset and zeros between them.
    ///
    /// The pieces must be in order and not overlap. They are no longer needed on return.
    pub fn upload(&self, len: usize, pieces: &[(usize, &[u8])]) -> Result<Buffer> {
        let mut buffer = self.allocate(len)?;
        upload_into(self, &mut buffer, pieces)?;
        Ok(buffer)
    }

    /// Copies part of a buffer from [`Context::allocate`] to new host memory, and waits for that.
    /// The memory is from the pinned pool if that has room.
    pub fn download(&self, buffer: &Buffer, range: Range<usize>) -> Result<Buffer> {
        self.check_on_stream(buffer)?;
        let from = buffer.address_of(range.clone())?;
        // SAFETY: the buffer is borrowed, and is on this stream.
        unsafe { download_pieces(self, range.len(), &[(0, from..from + range.len())]) }
    }

    fn windows_of(&self, all: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let step = self.core.staging.window_bytes();
        all.clone().step_by(step).map(move |start| start..all.end.min(start + step))
    }
}

/// As [`Context::upload`], over the whole of a buffer from [`Context::allocate`].
pub fn upload_into(
    context: &Context,
    buffer: &mut Buffer,
    pieces: &[(usize, &[u8])],
) -> Result<()> {
    context.check_on_stream(buffer)?;
    let Core { staging, workers, stream, .. } = &*context.core;
    let (mut stretches, mut end) = (Vec::with_capacity(2 * pieces.len() + 1), 0);
    for &(offset, bytes) in pieces.iter().chain([&(buffer.len(), &[][..])]) {
        buffer.address_of(end..offset)?;
        let is_pinned = bytes.len() >= SMALLEST_STRAIGHT_UPLOAD && stream.is_pinned(bytes);
        stretches.extend([
            Stretch { offset: end, len: offset - end, bytes: None, is_pinned: false },
            Stretch { offset, len: bytes.len(), bytes: Some(bytes), is_pinned },
        ]);
        end = offset + bytes.len();
    }
    let upload = |run: &[Stretch<'_>]| {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        let (to, len) = (buffer.address() + first.offset, last.offset + last.len - first.offset);
        let fill = |offset, window: &mut [u8]| fill(run, first.offset + offset, window);
        // SAFETY: the buffer is borrowed exclusively, and is on this stream. A pinned piece is
        // borrowed until the wait below.
        unsafe {
            match first.bytes.filter(|_| first.is_pinned) {
                Some(bytes) => stream.copy(to, bytes.as_ptr() as usize, len),
                None => staging.upload(workers, stream, to, len, &fill),
            }
        }
    };
    let enqueued =
        stretches.chunk_by(|left, right| !left.is_pinned && !right.is_pinned).try_for_each(upload);
    if stretches.iter().any(|stretch| stretch.is_pinned) {
        stream.synchronize()?;
    }
    enqueued
}

/// As [`Context::download`], into `len` bytes with each range of addresses at its offset.
///
/// # Safety
/// The ranges must be device memory that is ready in the order of the context's stream, and
/// that nothing writes during the call. Each must fit at its offset.
pub unsafe fn download_pieces(
    context: &Context,
    len: usize,
    pieces: &[(usize, Range<usize>)],
) -> Result<Buffer> {
    let pinned = context.core.resources.pinned_pool.clone();
    let pinned = pinned.and_then(|pool| Buffer::new(pool, len, &Stream::host()).ok());
    let mut out = pinned.map_or_else(|| context.allocate_host(len), Ok)?;
    // SAFETY: the caller's promise.
    unsafe { context.core.download(&context.core.stream, pieces, &mut out)? };
    Ok(out)
}

/// Writes what `fill` produces to a range of addresses, a window at a time and in order. So a
/// file's bytes can be read straight into pinned memory. Later work on `stream` sees them.
///
/// # Safety
/// The range must be device memory that is ours to write, until that work on `stream` is done.
pub unsafe fn upload_in_order<E: From<Error>>(
    context: &Context,
    stream: &Stream,
    to: Range<usize>,
    mut fill: impl FnMut(&mut [u8]) -> Result<(), E>,
) -> Result<(), E> {
    context.windows_of(to).try_for_each(|own| {
        // SAFETY: the window is part of the caller's range.
        unsafe { context.core.staging.upload_window(stream, own.start, own.len(), &mut fill) }
    })
}

/// Hands `drain` the bytes at a range of addresses, a window at a time and in order.
///
/// # Safety
/// The range must be device memory that is ready in the order of `stream`, and that nothing
/// writes during the call.
pub unsafe fn download_in_order<E: From<Error>>(
    context: &Context,
    stream: &Stream,
    from: Range<usize>,
    mut drain: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    context.windows_of(from).try_for_each(|own| {
        // SAFETY: the window is part of the caller's range.
        unsafe { context.core.staging.download_window(stream, own.start, own.len(), &mut drain) }
    })
}

impl Core {
    /// Copies ranges of addresses to their offsets in `out`, which is on the host stream.
    ///
    /// # Safety
    /// As for [`download_pieces`], in the order of `stream`.
    pub(crate) unsafe fn download(
        &self,
        stream: &Stream,
        pieces: &[(usize, Range<usize>)],
        out: &mut Buffer,
    ) -> Result<()> {
        let is_pinned = out.kind() == MemoryKind::Pinned;
        let download = |(offset, from): &(usize, Range<usize>)| {
            let to = out.address_of(*offset..offset + from.len())?;
            let drain = |offset: usize, bytes: &[u8]| {
                // SAFETY: the windows are separate parts of `out`, which is borrowed exclusively.
                unsafe { copy_out(bytes, to + offset, from.len()) };
                Ok(())
            };
            // SAFETY: the caller vouches for the range, and `out` is borrowed until the wait below.
            unsafe {
                match is_pinned {
                    true => stream.copy(to, from.start, from.len()),
                    false => {
                        self.staging.download(&self.workers, stream, from.start, from.len(), &drain)
                    }
                }
            }
        };
        let enqueued = pieces.iter().try_for_each(download);
        if is_pinned {
            stream.synchronize()?;
        }
        enqueued
    }
}

/// Writes the bytes of a run from `offset` on.
fn fill(run: &[Stretch<'_>], offset: usize, window: &mut [u8]) -> Result<()> {
    let place = |stretch: &Stretch<'_>| (stretch.offset, stretch.len);
    for_each_overlap(run, place, (offset, window), |stretch, skip, out| {
        match stretch.bytes {
            Some(bytes) => out.copy_from_slice(&bytes[skip..][..out.len()]),
            None => out.fill(0),
        }
        Ok(())
    })
}
