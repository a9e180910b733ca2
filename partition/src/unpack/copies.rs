//! Plans the copies from parts to tables. A shuffle can have millions of parts, so the work for
//! each is a few sums, and all else is done once for each table or each run of parts.

use std::ops::Range;
use std::sync::Arc;

use gpushuffle_memory::{Buffer, Reservation};

use super::launch::{Source, launch_all};
use super::{Piece, Task, Unpacker};
use crate::backend::{Backend, Plan};
use crate::dictionary::{Indices, Remaps, remap_on_device};
use crate::internal::PartRun;
use crate::{Packed, Part, PartitionId, Result, Table};

pub(super) struct Copies<'a> {
    unpacker: &'a Unpacker,
    plan: &'a Plan,
    /// In the order of the pieces.
    sources: Vec<Source<'a>>,
    /// What brings each source's indices to the plan's dictionaries. Empty if there are none.
    remaps: Vec<Remaps>,
    /// Until the tables are allocated, a piece's `table_section` is its index in `counts`.
    pieces: Vec<Piece>,
    tasks: Vec<Task>,
    /// The elements of each section of each table, table by table.
    counts: Vec<usize>,
    has_parts: Vec<bool>,
    /// The elements of the part at hand, kept here to be allocated once.
    part_ranges: Vec<Range<u32>>,
    _memory: Reservation,
}

impl<'a> Copies<'a> {
    pub(super) fn new(
        unpacker: &'a Unpacker,
        plan: &'a Plan,
        tables: usize,
        parts: usize,
    ) -> Result<Self> {
        let sections = unpacker.sections.len();
        let bytes = parts * sections * (size_of::<Piece>() + size_of::<Task>());
        Ok(Copies {
            _memory: plan.context.reserve_host(bytes)?,
            unpacker,
            plan,
            sources: Vec::new(),
            remaps: Vec::new(),
            pieces: Vec::with_capacity(parts * sections),
            tasks: Vec::with_capacity(parts * sections),
            counts: vec![0; tables * sections],
            has_parts: vec![false; tables],
            part_ranges: Vec::new(),
        })
    }

    /// Appends a part's rows to a table.
    pub(super) fn add_part(&mut self, table: usize, part: &'a Part) -> Result<()> {
        self.add_source(part.packed(), part.byte_range(), 1)?;
        let mut ranges = std::mem::take(&mut self.part_ranges);
        part.find_ranges(&mut ranges)?;
        self.add_pieces(table, 0, part.counts().iter().copied().zip(ranges.iter().cloned()));
        self.part_ranges = ranges;
        Ok(())
    }

    /// Appends each part of a run to its partition's table.
    pub(super) fn add_run(
        &mut self,
        run: &'a PartRun,
        table_of: impl Fn(PartitionId) -> usize,
    ) -> Result<()> {
        let Some(bytes) = run.byte_range() else { return Ok(()) };
        self.add_source(&run.packed, bytes.clone(), run.len())?;
        for record in run.records() {
            let sections = record.counts().iter().map(|&count| (count, 0..count));
            let start = record.bytes().start - bytes.start;
            self.add_pieces(table_of(record.partition()), start, sections);
        }
        Ok(())
    }

    fn add_source(&mut self, packed: &'a Packed, bytes: Range<usize>, parts: usize) -> Result<()> {
        let Plan { layout, dictionaries, .. } = self.plan;
        layout.check_same(packed.layout())?;
        if !layout.dictionaries.is_empty() {
            self.remaps.push(packed.translation().remaps_to(dictionaries)?);
        }
        let pieces = parts * layout.sections.len();
        self.sources.push(Source { data: packed.data(), bytes, pieces });
        Ok(())
    }

    /// For a part that is `start` bytes into its source. `sections` has the elements that each
    /// holds, and those of them to copy.
    #[inline]
    fn add_pieces(
        &mut self,
        table: usize,
        start: usize,
        sections: impl Iterator<Item = (u32, Range<u32>)>,
    ) {
        let (geometry, work) = (&self.plan.layout.packed, &self.unpacker.sections);
        let is_first = !std::mem::replace(&mut self.has_parts[table], true);
        let mut offset = start + geometry.header_bytes;
        for (section, (part_count, elements)) in sections.enumerate() {
            let (cell, count) = (table * work.len() + section, elements.end - elements.start);
            // The first piece writes the leading offset, even if it has no elements.
            let leads = is_first && geometry.outlines[section].offset_lanes > 0;
            let end = if work[section].lane_count == 0 { 0 } else { count.max(u32::from(leads)) };
            let (piece, mut first) = (self.pieces.len() as u32, 0);
            while first < end {
                self.tasks.push(Task { piece, first });
                first += work[section].elements_per_task;
            }
            self.pieces.push(Piece {
                part_section: offset,
                table_section: cell,
                table_count: 0,
                first: self.counts[cell],
                part_count,
                skip: elements.start,
                count,
                tag: section as u32 | if leads { Piece::LEADS } else { 0 },
            });
            self.counts[cell] += count as usize;
            offset += geometry.section_bytes(section, part_count as usize);
        }
    }

    /// Allocates the tables, and enqueues the copies that fill them.
    pub(super) fn make_tables(mut self, backend: &dyn Backend) -> Result<Vec<Table>> {
        let Plan { context, layout, dictionaries, .. } = self.plan;
        let dictionaries = Arc::<[_]>::from(dictionaries.values()?);
        let (mut tables, mut empty) = (Vec::with_capacity(self.has_parts.len()), None);
        let mut addresses = Vec::with_capacity(self.counts.len());
        for (counts, has_parts) in self.counts.chunks(layout.sections.len()).zip(&self.has_parts) {
            layout.check_counts(counts)?;
            let bytes = layout.unpacked.bytes(counts.iter().copied());
            let buffer = match has_parts {
                true => Arc::new(context.allocate(bytes)?),
                false => self.zeros(bytes, &mut empty)?,
            };
            let mut address = buffer.address();
            for (section, &count) in counts.iter().enumerate() {
                addresses.push(address);
                address += layout.unpacked.section_bytes(section, count);
            }
            tables.push(Table::unpacked(context, layout, buffer, counts, dictionaries.clone()));
        }
        for piece in &mut self.pieces {
            let cell = piece.table_section;
            (piece.table_section, piece.table_count) = (addresses[cell], self.counts[cell]);
        }
        // SAFETY: the pieces are of parts of this layout, and lie within the new tables. So do the
        // indices, and the copies come before their remapping.
        unsafe {
            let copies = (&mut self.pieces[..], &mut self.tasks[..]);
            launch_all(self.unpacker, self.plan, backend, &self.sources, copies)?;
            remap_on_device(self.plan, backend, &self.indices_to_remap())?;
        }
        Ok(tables)
    }

    /// The offsets that all the empty tables of one call share.
    fn zeros(&self, bytes: usize, shared: &mut Option<Arc<Buffer>>) -> Result<Arc<Buffer>> {
        if let Some(buffer) = shared {
            return Ok(buffer.clone());
        }
        let mut buffer = self.plan.context.allocate(bytes)?;
        buffer.fill(0)?;
        Ok(shared.insert(Arc::new(buffer)).clone())
    }

    fn indices_to_remap(&self) -> Vec<Indices> {
        let (layout, mut pieces, mut all) = (&*self.plan.layout, &self.pieces[..], Vec::new());
        for (source, remaps) in self.sources.iter().zip(&self.remaps) {
            let own = pieces.split_off(..source.pieces).expect("each source has its pieces");
            for (slot, dictionary) in layout.dictionaries.iter().enumerate() {
                let Some(remap) = remaps.shared(slot) else { continue };
                let (lane, width) = (dictionary.indices, layout.width(dictionary.indices));
                for piece in own[layout.lanes[lane].section..].iter().step_by(layout.sections.len())
                {
                    let extent = layout.unpacked.extent(piece.section(), piece.table_count);
                    let at = piece.table_section
                        + layout.unpacked.positions[lane].at(extent)
                        + piece.first * width;
                    let count = piece.count as usize;
                    all.push(Indices { remap: remap.clone(), from: at, to: at, count, width });
                }
            }
        }
        all
    }
}
