//! Copies between the host and the device: directly if the host memory is pinned, and else staged.

use std::ops::Range;

use super::staging::{copy_window_to_host, for_each_overlap};
use super::{Context, ContextInner};
use crate::resource::MemoryKind;
use crate::{Buffer, Error, Result, Stream};

/// Below this, asking the driver about a piece and waiting for its copy cost more than staging it.
const SMALLEST_DIRECT_UPLOAD: usize = 256 << 10;

/// A range of an upload's destination: one of the caller's pieces, or the gap between two.
struct Segment<'a> {
    offset: usize,
    len: usize,
    /// `None` for a gap, which is filled with zeros.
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
        // SAFETY: `address_of` checked that the range is in `buffer`, which is on the context's
        // stream. The shared borrow keeps it from being written, and the range fills the output
        // exactly.
        unsafe { download_pieces(self, range.len(), &[(0, from..from + range.len())]) }
    }

    fn windows_of(&self, all: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let step = self.inner.staging.window_bytes();
        all.clone().step_by(step).map(move |start| start..all.end.min(start + step))
    }
}

/// Overwrites all of `buffer`, which is from `context.allocate`, with each piece at its offset and
/// zeros between them. The pieces must be in order and not overlap.
pub fn upload_into(
    context: &Context,
    buffer: &mut Buffer,
    pieces: &[(usize, &[u8])],
) -> Result<()> {
    context.check_on_stream(buffer)?;
    let ContextInner { staging, workers, stream, .. } = &*context.inner;
    let (mut segments, mut end) = (Vec::with_capacity(2 * pieces.len() + 1), 0);
    for &(offset, bytes) in pieces.iter().chain([&(buffer.len(), &[][..])]) {
        buffer.address_of(end..offset)?;
        let is_pinned = bytes.len() >= SMALLEST_DIRECT_UPLOAD && stream.is_pinned(bytes);
        segments.extend([
            Segment { offset: end, len: offset - end, bytes: None, is_pinned: false },
            Segment { offset, len: bytes.len(), bytes: Some(bytes), is_pinned },
        ]);
        end = offset + bytes.len();
    }
    let upload = |run: &[Segment<'_>]| {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        let (to, len) = (buffer.address() + first.offset, last.offset + last.len - first.offset);
        let produce = |offset, window: &mut [u8]| copy_segments(run, first.offset + offset, window);
        // SAFETY: `address_of` checked that the segments lie in `buffer`, which is borrowed
        // exclusively and is on this stream. A pinned piece stays borrowed until the wait below.
        unsafe {
            match first.bytes.filter(|_| first.is_pinned) {
                Some(bytes) => stream.copy(to, bytes.as_ptr() as usize, len),
                None => staging.upload(workers, stream, to, len, &produce),
            }
        }
    };
    let enqueued =
        segments.chunk_by(|left, right| !left.is_pinned && !right.is_pinned).try_for_each(upload);
    if segments.iter().any(|segment| segment.is_pinned) {
        stream.synchronize()?;
    }
    enqueued
}

/// Copies ranges of device addresses, each to its offset in a new host buffer of `len` bytes, and
/// waits for that. The buffer is from the context's pinned pool if that has room.
///
/// # Safety
/// The ranges must be device memory that is ready in the order of the context's stream, and
/// that nothing writes during the call. Each must fit at its offset.
pub unsafe fn download_pieces(
    context: &Context,
    len: usize,
    pieces: &[(usize, Range<usize>)],
) -> Result<Buffer> {
    let pinned = context.inner.resources.pinned_pool.clone();
    let pinned = pinned.and_then(|pool| Buffer::new(pool, len, &Stream::host()).ok());
    let mut out = pinned.map_or_else(|| context.allocate_host(len), Ok)?;
    // SAFETY: the ranges must be ready on the context's stream and not be written during the call,
    // which `# Safety` above requires. `out` is on the host stream.
    unsafe { context.inner.download(&context.inner.stream, pieces, &mut out)? };
    Ok(out)
}

/// Uploads what `produce` writes to the device addresses `to`, one staging window at a time and in
/// order, so that a file can be read directly into pinned memory. Later work on `stream` sees it.
///
/// # Safety
/// The range must be device memory that stays allocated, and that nothing outside the order of
/// `stream` accesses, until the upload is done.
pub unsafe fn upload_in_order<E: From<Error>>(
    context: &Context,
    stream: &Stream,
    to: Range<usize>,
    mut produce: impl FnMut(&mut [u8]) -> Result<(), E>,
) -> Result<(), E> {
    let staging = &context.inner.staging;
    context.windows_of(to).try_for_each(|window| {
        // SAFETY: `windows_of` yields at most `window_bytes` of the caller's writable range.
        unsafe { staging.upload_window(stream, window.start, window.len(), &mut produce) }
    })
}

/// Passes `consume` the bytes at the device addresses `from`, window by window and in order.
///
/// # Safety
/// The range must be device memory that is ready in the order of `stream`, and that nothing
/// writes during the call.
pub unsafe fn download_in_order<E: From<Error>>(
    context: &Context,
    stream: &Stream,
    from: Range<usize>,
    mut consume: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let staging = &context.inner.staging;
    context.windows_of(from).try_for_each(|window| {
        // SAFETY: `windows_of` yields at most `window_bytes` of the caller's range, which nothing
        // writes.
        unsafe { staging.download_window(stream, window.start, window.len(), &mut consume) }
    })
}

impl ContextInner {
    /// Copies ranges of addresses to their offsets in `out`, which is on the host stream.
    ///
    /// # Safety
    /// The ranges must be device memory that is ready in the order of `stream`, and that nothing
    /// writes during the call. `out` must have no pending work.
    pub(crate) unsafe fn download(
        &self,
        stream: &Stream,
        pieces: &[(usize, Range<usize>)],
        out: &mut Buffer,
    ) -> Result<()> {
        let ContextInner { staging, workers, .. } = self;
        let is_pinned = out.kind() == MemoryKind::Pinned;
        let download = |(offset, from): &(usize, Range<usize>)| {
            let to = out.address_of(*offset..offset + from.len())?;
            let consume = |offset: usize, bytes: &[u8]| {
                // SAFETY: `address_of` checked that the piece fits in `out`, which is host memory
                // and borrowed exclusively, and the windows are disjoint parts of the piece.
                unsafe { copy_window_to_host(bytes, to + offset, from.len()) };
                Ok(())
            };
            // SAFETY: the caller keeps `from` ready on `stream` and unwritten. The piece fits in
            // `out`, which stays borrowed exclusively until the wait below.
            unsafe {
                match is_pinned {
                    true => stream.copy(to, from.start, from.len()),
                    false => staging.download(workers, stream, from.start, from.len(), &consume),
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

/// Fills `window` with the bytes that consecutive segments have from `offset` on.
fn copy_segments(run: &[Segment<'_>], offset: usize, window: &mut [u8]) -> Result<()> {
    let span = |segment: &Segment<'_>| (segment.offset, segment.len);
    for_each_overlap(run, span, (offset, window), |segment, skip, out| {
        match segment.bytes {
            Some(bytes) => out.copy_from_slice(&bytes[skip..][..out.len()]),
            None => out.fill(0),
        }
        Ok(())
    })
}
