//! Compresses row groups on the device, and lays them out there as files have them.

use std::sync::Arc;

use gpushuffle_memory::Buffer;

use super::page::{Page, RowGroup};
use crate::Result;
use crate::codec::{Codec, Direction, Nvcomp, Runner, Transcoding};
use crate::engine::{Arena, Engine};
use crate::kernels::{CompressSnappy, CopyRange};
use crate::thrift::write_varint;

/// Longer copies are shared between blocks.
const COPY_BYTES: usize = 256 << 10;

/// Every page's compressed bytes, as pieces in order.
struct Compressed {
    pieces: Vec<std::ops::Range<usize>>,
    /// How many each page has.
    counts: Vec<usize>,
    _buffer: Option<Buffer>,
}

/// Leaves the pages plain if only the host can compress them.
pub(super) fn compress_on_device(
    engine: &Engine,
    codec: Codec,
    groups: &mut [RowGroup],
) -> Result<()> {
    let pages = Vec::from_iter(
        groups.iter().flat_map(|group| group.chunks.iter().flat_map(|chunk| &chunk.pages)),
    );
    let runner = engine.runner(codec, Direction::Compress);
    // SAFETY: the row groups' buffers hold their plain pages, which start at multiples of 16.
    let compressed = unsafe {
        match (runner, codec) {
            (Runner::Host, _) => None,
            (_, Codec::None) => Some(Compressed {
                pieces: pages.iter().map(|page| page.plain()).collect(),
                counts: vec![1; pages.len()],
                _buffer: None,
            }),
            (Runner::Kernels, _) => Some(with_snappy(engine, &pages)?),
            (Runner::Nvcomp, _) => with_nvcomp(engine, codec, &pages)?,
        }
    };
    if codec != Codec::None {
        let runner = if compressed.is_some() { runner } else { Runner::Host };
        engine.note_codecs(Direction::Compress, [(codec, runner)].into_iter());
    }
    let Some(compressed) = compressed else { return Ok(()) };
    if codec != Codec::None {
        groups.iter_mut().for_each(|group| group.buffers.clear());
    }
    // SAFETY: the pieces are in the buffer that came with them, or in those of the row groups.
    unsafe { lay_out(engine, codec, groups, &compressed) }
}

/// # Safety
/// The pages must be plain, and in the engine's memory.
unsafe fn with_snappy(engine: &Engine, pages: &[&Page]) -> Result<Compressed> {
    let (mut arena, mut tasks) = (Arena::default(), Vec::new());
    for plain in pages.iter().map(|page| page.plain()) {
        tasks.extend(plain.clone().step_by(CompressSnappy::BLOCK_BYTES).map(|from| {
            let len = CompressSnappy::BLOCK_BYTES.min(plain.end - from);
            CompressSnappy {
                from,
                to: arena.reserve(CompressSnappy::most_bytes(len)),
                from_len: len as u32,
                to_len: 0,
            }
        }));
    }
    let buffer = arena.allocate(engine)?;
    tasks.iter_mut().for_each(|task| task.to += buffer.address());
    // SAFETY: the caller vouches for the pages, and each block has the most room that it can need.
    unsafe { engine.run_on_gpu(&mut tasks)? };
    Ok(Compressed {
        pieces: tasks.iter().map(|task| task.to..task.to + task.to_len as usize).collect(),
        counts: pages.iter().map(|page| page.len.div_ceil(CompressSnappy::BLOCK_BYTES)).collect(),
        _buffer: Some(buffer),
    })
}

/// # Safety
/// As for [`with_snappy`], and the pages must start at multiples of 16.
unsafe fn with_nvcomp(
    engine: &Engine,
    codec: Codec,
    pages: &[&Page],
) -> Result<Option<Compressed>> {
    let mut arena = Arena::default();
    let task = |page: &&Page| {
        let to_len = Nvcomp::most_compressed_bytes(codec, page.len)?;
        Some(Transcoding {
            from: page.address,
            from_len: page.len,
            to: arena.reserve(to_len),
            to_len,
        })
    };
    let Some(mut tasks) = pages.iter().map(task).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let buffer = arena.allocate(engine)?;
    tasks.iter_mut().for_each(|task| task.to += buffer.address());
    // SAFETY: the caller vouches for the pages, and each has the room that nvCOMP asked for.
    let lens = unsafe { Nvcomp::compress(engine, codec, &tasks)? };
    Ok(lens.map(|lens| Compressed {
        pieces: tasks.iter().zip(lens).map(|(task, len)| task.to..task.to + len).collect(),
        counts: vec![1; pages.len()],
        _buffer: Some(buffer),
    }))
}

/// Joins headers and pieces in one buffer, so that each row group is one copy to the host.
///
/// # Safety
/// The pieces must be in the engine's memory.
unsafe fn lay_out(
    engine: &Engine,
    codec: Codec,
    groups: &mut [RowGroup],
    compressed: &Compressed,
) -> Result<()> {
    let (mut headers, mut header_copies, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    let (mut pieces, mut counts, mut end) = (&compressed.pieces[..], compressed.counts.iter(), 0);
    let (mut places, mut prefix) = (Vec::new(), Vec::new());
    for group in groups.iter_mut() {
        let start = end;
        for (page, &count) in
            group.chunks.iter_mut().flat_map(|chunk| &mut chunk.pages).zip(&mut counts)
        {
            let (own, from) =
                (pieces.split_off(..count).expect("they were counted"), headers.len());
            prefix.clear();
            if codec == Codec::Snappy {
                write_varint(page.len as u64, &mut prefix);
            }
            page.write_header(
                prefix.len() + own.iter().map(|piece| piece.len()).sum::<usize>(),
                &mut headers,
            );
            headers.extend(&prefix);
            header_copies.push(CopyRange { from, to: end, len: headers.len() - from });
            end += headers.len() - from;
            for piece in own {
                let copy = |from: usize| CopyRange {
                    from,
                    to: end + from - piece.start,
                    len: COPY_BYTES.min(piece.end - from),
                };
                copies.extend(piece.clone().step_by(COPY_BYTES).map(copy));
                end += piece.len();
            }
        }
        places.push(start..end);
    }
    let (headers, stored) = (engine.upload(&headers)?, Arc::new(engine.context.allocate(end)?));
    copies.extend(
        header_copies
            .into_iter()
            .map(|copy| CopyRange { from: headers.address() + copy.from, ..copy }),
    );
    copies.iter_mut().for_each(|copy| copy.to += stored.address());
    // SAFETY: the caller vouches for the pieces, and the copies tile the new buffer.
    unsafe { engine.run_on_gpu(&mut copies)? };
    for (group, place) in groups.iter_mut().zip(places) {
        group.stored = Some(stored.address() + place.start..stored.address() + place.end);
        group.buffers = vec![stored.clone()];
    }
    Ok(())
}
