//! Compresses row groups on the device, and lays out their headers and pages there in file order.

use std::sync::Arc;

use gpushuffle_memory::Buffer;

use super::page::{Page, RowGroup};
use crate::Result;
use crate::codec::{Codec, CodecBuffers, Direction, Nvcomp, Runner};
use crate::engine::{Arena, Engine};
use crate::kernels::{CompressSnappy, CopyRange};
use crate::thrift::write_varint;

/// A longer copy is split among several thread blocks.
const COPY_BYTES: usize = 256 << 10;

/// Every page's compressed bytes, as address ranges in order.
struct Compressed {
    pieces: Vec<std::ops::Range<usize>>,
    /// How many pieces each page has.
    counts: Vec<usize>,
    _buffer: Option<Buffer>,
}

/// Leaves the pages uncompressed if only the host can run the codec.
pub(super) fn compress_on_device(
    engine: &Engine,
    (codec, runner): (Codec, Runner),
    groups: &mut [RowGroup],
) -> Result<()> {
    let pages = Vec::from_iter(
        groups.iter().flat_map(|group| group.chunks.iter().flat_map(|chunk| &chunk.pages)),
    );
    // SAFETY: both calls need uncompressed pages on the device, aligned to 16 bytes. `groups` have
    // just been encoded, their buffers hold the pages, and an arena aligned each one.
    let compressed = unsafe {
        match (runner, codec) {
            (Runner::Host, _) => None,
            (_, Codec::None) => Some(Compressed {
                pieces: pages.iter().map(|page| page.uncompressed()).collect(),
                counts: vec![1; pages.len()],
                _buffer: None,
            }),
            (Runner::Kernels, _) => Some(with_snappy(engine, &pages)?),
            (Runner::Nvcomp, _) => with_nvcomp(engine, codec, &pages)?,
        }
    };
    if codec != Codec::None {
        let runner = if compressed.is_some() { runner } else { Runner::Host };
        engine.record_codecs(Direction::Compress, [(codec, runner)].into_iter());
    }
    let Some(compressed) = compressed else { return Ok(()) };
    if codec != Codec::None {
        groups.iter_mut().for_each(|group| group.buffers.clear());
    }
    // SAFETY: the pieces must still be allocated. They are in `compressed`'s buffer, or without a
    // codec in the row groups' buffers, which were then not cleared.
    unsafe { lay_out(engine, codec, groups, &compressed) }
}

/// # Safety
/// Each page's `address` must point to its uncompressed bytes on the engine's device.
unsafe fn with_snappy(engine: &Engine, pages: &[&Page]) -> Result<Compressed> {
    let (mut arena, mut tasks) = (Arena::default(), Vec::new());
    for bytes in pages.iter().map(|page| page.uncompressed()) {
        tasks.extend(bytes.clone().step_by(CompressSnappy::BLOCK_BYTES).map(|from| {
            let len = CompressSnappy::BLOCK_BYTES.min(bytes.end - from);
            CompressSnappy {
                from,
                to: arena.reserve(CompressSnappy::max_len(len)),
                from_len: len as u32,
                to_len: 0,
            }
        }));
    }
    let buffer = arena.allocate(engine)?;
    tasks.iter_mut().for_each(|task| task.to += buffer.address());
    // SAFETY: each task reads part of a page that this function requires to be on the device, and
    // writes at most the `max_len` that was reserved for it in `buffer`.
    unsafe { engine.run_on_gpu(&mut tasks)? };
    Ok(Compressed {
        pieces: tasks.iter().map(|task| task.to..task.to + task.to_len as usize).collect(),
        counts: pages
            .iter()
            .map(|page| page.uncompressed_len.div_ceil(CompressSnappy::BLOCK_BYTES))
            .collect(),
        _buffer: Some(buffer),
    })
}

/// # Safety
/// Each page's `address` must point to its uncompressed bytes on the engine's device, and be a
/// multiple of 16.
unsafe fn with_nvcomp(
    engine: &Engine,
    codec: Codec,
    pages: &[&Page],
) -> Result<Option<Compressed>> {
    let mut arena = Arena::default();
    let task = |page: &&Page| {
        let to_len = Nvcomp::max_compressed_len(codec, page.uncompressed_len)?;
        Some(CodecBuffers {
            from: page.address,
            from_len: page.uncompressed_len,
            to: arena.reserve(to_len),
            to_len,
        })
    };
    let Some(mut tasks) = pages.iter().map(task).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let buffer = arena.allocate(engine)?;
    tasks.iter_mut().for_each(|task| task.to += buffer.address());
    // SAFETY: the inputs are aligned pages on the device, as this function requires. The arena has
    // aligned each output, with the size that nvCOMP asked for.
    let lens = unsafe { Nvcomp::compress(engine, codec, &tasks)? };
    Ok(lens.map(|lens| Compressed {
        pieces: tasks.iter().zip(lens).map(|(task, len)| task.to..task.to + len).collect(),
        counts: vec![1; pages.len()],
        _buffer: Some(buffer),
    }))
}

/// Copies headers and pieces into one buffer, so that each row group is one copy to the host.
///
/// # Safety
/// The pieces must be allocated and ready on the engine's device.
unsafe fn lay_out(
    engine: &Engine,
    codec: Codec,
    groups: &mut [RowGroup],
    compressed: &Compressed,
) -> Result<()> {
    let (mut headers, mut header_copies, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    let (mut pieces, mut counts, mut end) = (&compressed.pieces[..], compressed.counts.iter(), 0);
    let (mut spans, mut prefix) = (Vec::new(), Vec::new());
    for group in groups.iter_mut() {
        let start = end;
        for (page, &count) in
            group.chunks.iter_mut().flat_map(|chunk| &mut chunk.pages).zip(&mut counts)
        {
            let (body, from) =
                (pieces.split_off(..count).expect("counts match pieces"), headers.len());
            prefix.clear();
            if codec == Codec::Snappy {
                write_varint(page.uncompressed_len as u64, &mut prefix);
            }
            page.write_header(
                prefix.len() + body.iter().map(|piece| piece.len()).sum::<usize>(),
                &mut headers,
            );
            headers.extend(&prefix);
            header_copies.push(CopyRange { from, to: end, len: headers.len() - from });
            end += headers.len() - from;
            for piece in body {
                let copy = |from: usize| CopyRange {
                    from,
                    to: end + from - piece.start,
                    len: COPY_BYTES.min(piece.end - from),
                };
                copies.extend(piece.clone().step_by(COPY_BYTES).map(copy));
                end += piece.len();
            }
        }
        spans.push(start..end);
    }
    let (headers, stored) = (engine.upload(&headers)?, Arc::new(engine.context.allocate(end)?));
    copies.extend(
        header_copies
            .into_iter()
            .map(|copy| CopyRange { from: headers.address() + copy.from, ..copy }),
    );
    copies.iter_mut().for_each(|copy| copy.to += stored.address());
    // SAFETY: each copy reads the uploaded headers, or a piece that this function requires to be on
    // the device. Their outputs cover the `end` bytes of `stored` without overlap.
    unsafe { engine.run_on_gpu(&mut copies)? };
    for (group, span) in groups.iter_mut().zip(spans) {
        group.stored = Some(stored.address() + span.start..stored.address() + span.end);
        group.buffers = vec![stored.clone()];
    }
    Ok(())
}
