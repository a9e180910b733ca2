//! Copies rows of Arrow arrays into lanes in host memory.

use std::ops::Range;

use arrow_buffer::bit_mask::set_bits;
use gpushuffle_memory::{Buffer, Context};

use super::LANE_ALIGNMENT;
use super::arrays::Source;
use super::view::View;
use crate::Result;
use crate::dictionary::Remaps;
use crate::layout::{LaneId, LaneKind, Layout, ROWS, Shape};

/// Lanes that grow at their ends. Those that no room is reserved in take none.
pub(crate) struct Builder {
    buffer: Option<Buffer>,
    /// The bytes of the buffer that each lane has.
    rooms: Vec<Range<usize>>,
    /// The elements in each lane.
    lens: Vec<usize>,
    /// The elements in each section. That of the rows is the caller's to set.
    pub(crate) counts: Vec<usize>,
}

impl Builder {
    pub(crate) fn new(layout: &Layout) -> Self {
        Builder {
            buffer: None,
            rooms: vec![0..0; layout.lanes.len()],
            lens: vec![0; layout.lanes.len()],
            counts: vec![0; layout.sections.len()],
        }
    }

    /// Makes room in `lanes` for `more` elements of their sections. Each call names the same lanes.
    pub(crate) fn reserve(
        &mut self,
        context: &Context,
        layout: &Layout,
        lanes: impl Iterator<Item = LaneId> + Clone,
        more: &[usize],
    ) -> Result<()> {
        let needed = |lane: LaneId| {
            layout
                .lane_bytes(lane, self.lens[lane].saturating_add(more[layout.lanes[lane].section]))
        };
        if self.buffer.is_some() && lanes.clone().all(|lane| needed(lane) <= self.rooms[lane].len())
        {
            return Ok(());
        }
        let (mut rooms, mut end) = (self.rooms.clone(), 0usize);
        for lane in lanes.clone() {
            // Room for as much again makes many small additions take linear time.
            let spare = if self.buffer.is_some() { needed(lane).max(LANE_ALIGNMENT) } else { 0 };
            let bytes = needed(lane).saturating_add(spare).min(isize::MAX as usize);
            rooms[lane] = end..end.saturating_add(bytes.next_multiple_of(LANE_ALIGNMENT));
            end = rooms[lane].end;
        }
        let mut buffer = context.allocate_host(end)?;
        let bytes = buffer.as_mut_slice().expect("it is host memory");
        for lane in lanes {
            let room = &mut bytes[rooms[lane].clone()];
            match layout.lanes[lane].kind {
                LaneKind::Bits => room.fill(0),
                LaneKind::Offsets { width, .. } => room[..width].fill(0),
                LaneKind::Values { .. } => {}
            }
            if self.buffer.is_some() {
                let used = layout.lane_bytes(lane, self.lens[lane]);
                room[..used].copy_from_slice(&self.room(lane)[..used]);
            }
        }
        (self.buffer, self.rooms) = (Some(buffer), rooms);
        Ok(())
    }

    /// Copies elements that room has been reserved for, and translates their dictionary indices.
    pub(crate) fn append(&mut self, source: Source<'_>, range: Range<usize>, remaps: &Remaps) {
        let Source { layout, node, data } = source;
        if let Some(lane) = node.validity {
            let bits = data.nulls().map(|nulls| (nulls.validity(), nulls.offset()));
            self.push_bits(lane, bits, range.clone());
        }
        let each = range.clone();
        match &node.shape {
            Shape::Empty | Shape::Struct(_) | Shape::RunEnds(_) => {}
            Shape::Bits(lane) => {
                self.push_bits(*lane, Some((&data.buffers()[0], data.offset())), each)
            }
            Shape::Values(lane) | Shape::SparseUnion { type_ids: lane, .. } => {
                self.push_values(source, *lane, each);
            }
            Shape::Dictionary { indices, slot } => {
                let copied = self.push_values(source, *indices, each);
                if let Some(remap) = remaps.of(*slot) {
                    remap.apply(copied, layout.width(*indices));
                }
            }
            Shape::Bytes { offsets, .. } | Shape::List { offsets, .. } => {
                let width = layout.width(*offsets);
                let lengths = each.map(|index| source.span(width, index..index + 1).len());
                self.push_lengths(layout, *offsets, lengths);
                if let Shape::Bytes { bytes, .. } = node.shape {
                    self.push_strings(
                        bytes,
                        [&data.buffers()[1][source.span(width, range.clone())]],
                    );
                }
            }
            Shape::Views { offsets, bytes } => {
                self.push_lengths(layout, *offsets, source.strings(each.clone()).map(<[u8]>::len));
                self.push_strings(*bytes, source.strings(each));
            }
            Shape::FixedList { offsets, size, .. } => {
                self.push_lengths(layout, *offsets, each.map(|_| *size))
            }
            Shape::ListView { offsets, .. } => {
                let lengths = each.map(|index| source.viewed(layout.width(*offsets), index).len());
                self.push_lengths(layout, *offsets, lengths)
            }
            Shape::DenseUnion { type_ids, offsets, .. } => {
                self.push_values(source, *type_ids, each.clone());
                for (field, lane) in offsets.iter().enumerate() {
                    let lengths = each.clone().map(|index| (source.chosen(index) == field).into());
                    self.push_lengths(layout, *lane, lengths);
                }
            }
        }
        source.for_each_child(range, &mut |child, items, repeats| {
            (0..repeats).for_each(|_| self.append(child, items.clone(), remaps))
        });
    }

    /// Where the lanes are until the next [`Builder::reserve`].
    pub(crate) fn view(&self, layout: &Layout) -> View {
        let origins = (0..layout.lanes.len()).map(|lane| Some(self.origin(layout, lane))).collect();
        let ranges = self.counts.iter().map(|&count| 0..count).collect();
        View { ranges, origins, has_narrow_offsets: false }
    }

    pub(super) fn origin(&self, layout: &Layout, lane: LaneId) -> usize {
        let address = self.buffer.as_ref().map_or(0, Buffer::address) + self.rooms[lane].start;
        if layout.lanes[lane].kind == LaneKind::Bits { 8 * address } else { address }
    }

    pub(crate) fn rows(&self) -> usize {
        self.counts[ROWS]
    }

    /// The same rows, in no more room than they need.
    pub(crate) fn copy(&self, context: &Context, layout: &Layout) -> Result<Builder> {
        let mut copy = Builder::new(layout);
        copy.reserve(context, layout, 0..layout.lanes.len(), &self.counts)?;
        for lane in (0..layout.lanes.len()).filter(|&lane| self.lens[lane] > 0) {
            let used = layout.lane_bytes(lane, self.lens[lane]);
            copy.room_mut(lane)[..used].copy_from_slice(&self.room(lane)[..used]);
        }
        Ok(Builder { lens: self.lens.clone(), counts: self.counts.clone(), ..copy })
    }

    fn room(&self, lane: LaneId) -> &[u8] {
        let bytes = self.buffer.as_ref().and_then(Buffer::as_slice);
        &bytes.expect("room has been reserved")[self.rooms[lane].clone()]
    }

    fn room_mut(&mut self, lane: LaneId) -> &mut [u8] {
        let bytes = self.buffer.as_mut().and_then(Buffer::as_mut_slice);
        &mut bytes.expect("room has been reserved")[self.rooms[lane].clone()]
    }

    /// Without `bits`, all are set.
    fn push_bits(&mut self, lane: LaneId, bits: Option<(&[u8], usize)>, range: Range<usize>) {
        const ONES: [u8; 512] = [u8::MAX; 512];
        let first = self.lens[lane];
        self.lens[lane] += range.len();
        let room = self.room_mut(lane);
        match bits {
            Some((bits, offset)) => {
                _ = set_bits(room, bits, first, offset + range.start, range.len())
            }
            None => (0..range.len()).step_by(8 * ONES.len()).for_each(|done| {
                set_bits(room, &ONES, first + done, 0, (range.len() - done).min(8 * ONES.len()));
            }),
        }
    }

    /// Returns the copy.
    fn push_values(&mut self, source: Source<'_>, lane: LaneId, range: Range<usize>) -> &mut [u8] {
        let (width, first) = (source.layout.width(lane), self.lens[lane]);
        self.lens[lane] += range.len();
        let copy = &mut self.room_mut(lane)[first * width..][..range.len() * width];
        copy.copy_from_slice(source.entries(0, width, range));
        copy
    }

    fn push_strings<'a>(&mut self, lane: LaneId, strings: impl IntoIterator<Item = &'a [u8]>) {
        let mut end = self.lens[lane];
        let room = self.room_mut(lane);
        for string in strings {
            room[end..end + string.len()].copy_from_slice(string);
            end += string.len();
        }
        self.lens[lane] = end;
    }

    fn push_lengths(
        &mut self,
        layout: &Layout,
        lane: LaneId,
        lengths: impl Iterator<Item = usize>,
    ) {
        let (width, child) = layout.offsets(lane);
        let (mut len, mut end) = (self.lens[lane], self.counts[child]);
        let room = self.room_mut(lane);
        for length in lengths {
            (len, end) = (len + 1, end + length);
            match width {
                4 => room[4 * len..][..4].copy_from_slice(&(end as u32).to_le_bytes()),
                _ => room[8 * len..][..8].copy_from_slice(&end.to_le_bytes()),
            }
        }
        (self.lens[lane], self.counts[child]) = (len, end);
    }
}
