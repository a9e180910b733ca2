//! Takes a sort's rows to their partitions, and has each partition sorted.

use std::sync::{Arc, OnceLock};

use arrow_schema::{Field, Schema, SchemaRef};
use gpushuffle::internal::packs_in_any_order;
use gpushuffle::partition;
use gpushuffle::partition::internal::{FieldPath, ONE_ORDER_KEY, range_with_positions};
use gpushuffle::{PartitionId, Partitioning, Rows, Shuffler, SortKey, Table};
use gpushuffle_compute::types::has_ordered_dictionary;
use gpushuffle_compute::{Inexact, SortOrder};
use parking_lot::Mutex;

use super::held::{HeldRows, u64_batch, u64_schema};
use super::sample::{Splitters, gather_sample};
use super::sorter::Sorter;
use super::subranges::Subranges;
use super::{SortKind, SortRule};
use crate::batch::{BatchOutput, BatchRows, Batched};
use crate::input::InputProjection;
use crate::lazy::{LazyIter, LazyRows};
use crate::pieces::PartitionRows;
use crate::results::{Algorithm, Deliver, ResultColumns};
use crate::state::{OperatorState, Ranks};
use crate::{Result, Results, metadata};

const RANDOM_KEY: &str = "random key";

struct Sorting {
    rule: SortRule,
    input: Input,
    /// The schema in which rows are shuffled. That of a random shuffle ends in their keys.
    schema: SchemaRef,
    /// Takes the rows to their partitions. Held rows get it only once all have come.
    shuffler: OnceLock<Arc<Shuffler>>,
    sorter: Arc<Sorter>,
    subranges: OnceLock<Subranges>,
}

enum Input {
    Shuffled(InputProjection),
    Held(HeldRows),
    /// The ranges come from keys that are inserted before the rows.
    KeysFirst {
        rows: InputProjection,
        keys: HeldRows,
        key_order: SortOrder,
        opening: Mutex<()>,
    },
}

/// Words for the ranks to agree on.
pub(super) fn describe(
    operation: &str,
    keys: &[SortKey],
    schema: &Schema,
    partitioning: &Partitioning,
) -> String {
    let by_name = |key: &SortKey| match FieldPath::find(key.column(), schema) {
        Ok(path) => key.clone().with_column(path.field_in(schema).name().as_str()).to_string(),
        Err(_) => key.to_string(),
    };
    let (keys, count) =
        (Vec::from_iter(keys.iter().map(by_name)).join(", "), partitioning.partitions());
    format!("{operation} by [{keys}] into {count} partitions ({:?})", partitioning.ownership())
}

pub(super) fn check_count(count: usize) -> partition::Result<()> {
    (1..=Partitioning::MAX_PARTITIONS)
        .contains(&count)
        .then_some(())
        .ok_or(partition::Error::PartitionCount { count })
}

pub(super) fn open(ranks: Ranks<'_>, declared: &SchemaRef, rule: &SortRule) -> Result<Results> {
    let (mut fields, random_key) =
        (declared.fields().to_vec(), [SortKey::new(declared.fields().len())]);
    let (operation, keys) = match &rule.kind {
        SortKind::Whole(keys) => ("a sort".to_owned(), &keys[..]),
        SortKind::Within(keys) => ("a sort of each partition".to_owned(), &keys[..]),
        SortKind::Random { seed } => {
            fields.extend(u64_schema(RANDOM_KEY).fields().to_vec());
            (format!("a shuffle with seed {seed}"), &random_key[..])
        }
    };
    let with_keys = Schema::new(fields);
    let description = describe(&operation, keys, &with_keys, &rule.partitioning);
    let (state, (order, schema, input, shuffler)) =
        OperatorState::open(ranks, description, |state| {
            check_count(rule.partitioning.partitions())?;
            let order = SortOrder::new(&with_keys, keys)?;
            let mut fields =
                Vec::from_iter(with_keys.fields().iter().map(|field| Field::clone(field)));
            for (path, key) in order.paths().iter().zip(order.key_schema().fields()) {
                if has_ordered_dictionary(key) {
                    fields[path.column].metadata_mut().insert(ONE_ORDER_KEY, "");
                }
            }
            let columns = (0..declared.fields().len()).map(FieldPath::from).zip(fields.clone());
            let (input, shuffler) = (InputProjection::new(declared, columns)?, OnceLock::new());
            let schema = Arc::new(Schema::new_with_metadata(fields, declared.metadata().clone()));
            state.allow_scratch_for(
                &schema,
                &Vec::from_iter(order.paths().iter().map(|path| path.column)),
            );
            let input = if let SortKind::Within(_) = rule.kind {
                _ = shuffler.set(state.add_shuffle(&schema, Some(&rule.partitioning))?);
                Input::Shuffled(input)
            } else if let (SortKind::Whole(_), Some(early)) = (&rule.kind, &rule.early_keys) {
                let (key_order, keys) = HeldRows::of_keys(state, early, keys)?;
                Input::KeysFirst { rows: input, keys, key_order, opening: Mutex::default() }
            } else {
                Input::Held(HeldRows::open(state, input)?)
            };
            Ok((order, schema, input, shuffler))
        })?;
    let copied_from = (0..declared.fields().len()).map(|column| Some((0, column))).collect();
    let columns = ResultColumns { schema: metadata::for_other_rows(declared), copied_from };
    let sorter = Sorter::new(&state, order, columns.schema.clone());
    let sorting = Arc::new(Sorting {
        rule: rule.clone(),
        input,
        schema,
        shuffler,
        sorter,
        subranges: OnceLock::new(),
    });
    Ok(Results::new(state, sorting, columns, &rule.partitioning))
}

impl Sorting {
    fn shuffler(&self) -> &Arc<Shuffler> {
        self.shuffler.get().expect("the rows have been shuffled")
    }

    /// Finds the ranges from held rows, whose order is `order`, and opens a shuffle by them. It also returns the
    /// position of this rank's first row.
    fn open_ranges(&self, held: &HeldRows, order: &SortOrder) -> Result<(Arc<Shuffler>, u64)> {
        let (state, count) = (&self.sorter.state, self.rule.partitioning.partitions());
        let (positions, keys) = (held.positions(state)?, self.sorter.order.keys().to_vec());
        let ranges = match self.rule.kind {
            _ if count == 1 || positions.total == 0 => Partitioning::round_robin(count),
            SortKind::Random { .. } => {
                let even = (1..count).map(|id| (((id as u128) << 64) / count as u128) as u64);
                Partitioning::range(keys, u64_batch(RANDOM_KEY, even.collect()))
            }
            _ => {
                let sample = gather_sample(state, held, order, &positions, count)?;
                let (Splitters { keys: rows, positions: of_rows }, subranges) =
                    Subranges::pick(state, order, &sample, count)?;
                _ = subranges.map(|own| self.subranges.set(own));
                range_with_positions(keys, rows, of_rows).starting_at(positions.first)
            }
        };
        let ranges = ranges.with_ownership(self.rule.partitioning.ownership());
        Ok((state.add_shuffle(&self.schema, Some(&ranges))?, positions.first))
    }

    /// The shuffle that inserted rows go straight into. If the keys came first, the first call ends them.
    fn shuffler_of_inserts(&self) -> Result<&Arc<Shuffler>> {
        if let Input::KeysFirst { keys, key_order, opening, .. } = &self.input
            && let _alone = opening.lock()
            && self.shuffler.get().is_none()
        {
            // A failure ends the operator before another thread can try again.
            self.sorter.state.or_end(|| {
                keys.send_count()?;
                _ = self.shuffler.set(self.open_ranges(keys, key_order)?.0);
                keys.clear()
            })?;
        }
        Ok(self.shuffler())
    }

    /// Finds the ranges, and shuffles the held rows by them.
    fn shuffle(&self, held: &HeldRows) -> Result<()> {
        let Sorter { state, order, .. } = &*self.sorter;
        let (shuffler, first) = self.open_ranges(held, order)?;
        let insert = |piece: Table, positions| {
            let SortKind::Random { seed } = self.rule.kind else {
                return Ok(shuffler.insert(&piece)?);
            };
            let keys = state.executor.random_keys(&u64_schema(RANDOM_KEY), seed, positions)?;
            let columns =
                (0..piece.schema().fields().len()).map(|column| (0, column)).chain([(1, 0)]);
            let inputs = [(&piece, None), (&keys, None)];
            Ok(shuffler.insert(&state.executor.take_columns(
                &inputs,
                columns,
                &self.schema,
                usize::MAX,
            )?)?)
        };
        insert(held.empty_table()?, 0..0).and_then(|()| held.drain(state, first, insert))?;
        Ok(self.shuffler.get_or_init(|| shuffler.clone()).finish_inserting()?)
    }
}

impl Algorithm for Sorting {
    fn inputs(&self) -> usize {
        if let Input::KeysFirst { .. } = self.input { 2 } else { 1 }
    }

    fn insert<'a>(&'a self, input: usize, rows: Rows<'_>, deliver: Deliver<'a, '_>) -> Result<()> {
        let state = &self.sorter.state;
        match &self.input {
            Input::Held(held) => held.insert(state, rows, deliver),
            Input::KeysFirst { keys, .. } if input == 1 => keys.insert(state, rows, deliver),
            Input::Shuffled(input) | Input::KeysFirst { rows: input, .. } => {
                input.with_checked(state, rows, |rows| {
                    let shuffler = self.shuffler_of_inserts()?;
                    input.insert(state, rows, |rows| deliver(shuffler, rows))
                })
            }
        }
    }

    fn insert_in_order(&self, input: usize, rows: Rows<'_>) -> Result<()> {
        match &self.input {
            Input::Held(held) if self.rule.may_share => {
                held.share_or_insert(&self.sorter.state, rows)
            }
            _ => self.insert(input, rows, &|shuffler, rows| Ok(shuffler.insert(rows)?)),
        }
    }

    fn finish_inserting(self: Arc<Self>, state: &Arc<OperatorState>) -> Result<()> {
        if let Input::KeysFirst { .. } = self.input {
            return state.finish_inserting_and(|| self.shuffler_of_inserts().map(drop), || Ok(()));
        }
        let (Input::Held(held), this) = (&self.input, self.clone()) else {
            return state.finish_inserting();
        };
        let shuffle =
            move || if let Input::Held(held) = &this.input { this.shuffle(held) } else { Ok(()) };
        state.finish_inserting_and(|| held.send_count(), shuffle)
    }

    fn packs_in_any_order(&self, input: usize) -> bool {
        match &self.input {
            Input::Held(held) => held.packs_in_any_order(),
            Input::KeysFirst { keys, .. } => input == 1 && keys.packs_in_any_order(),
            Input::Shuffled(_) => packs_in_any_order(self.shuffler()),
        }
    }

    fn partition_result(self: Arc<Self>, id: PartitionId, _: usize) -> Result<LazyIter<LazyRows>> {
        let (sorter, rows) = (&self.sorter, PartitionRows::new(self.shuffler(), id)?);
        if let Some((subranges, ways)) = self.subranges.get().zip(sorter.ways_for(&rows))
            && let Some(splitters) = subranges.splitters(&sorter.state, id, ways)?
        {
            let rule = Partitioning::range(sorter.order.keys().to_vec(), splitters);
            return sorter.sort_ranges(rows, &rule, 0);
        }
        sorter.sort_partition(rows, 0)
    }

    fn batched(self: Arc<Self>) -> Option<Arc<dyn Batched>> {
        Some(self)
    }

    fn empty_result(&self) -> Result<Table> {
        let (Sorter { state, schema, .. }, empty) = (&*self.sorter, self.shuffler().empty_table()?);
        let columns = Vec::from_iter((0..schema.fields().len()).map(FieldPath::from));
        Ok(state.executor.project(&empty, (&columns, schema), Inexact::Fail, 0)?)
    }
}

impl Batched for Sorting {
    fn shufflers(&self) -> Vec<&Arc<Shuffler>> {
        vec![self.shuffler()]
    }

    fn bytes_in_batch(&self, partition: &[PartitionRows], _: &[PartitionRows]) -> Option<usize> {
        Some(partition[0].working_bytes()).filter(|&bytes| bytes <= self.sorter.state.piece_bytes())
    }

    fn batch_result(
        self: Arc<Self>,
        mut inputs: Vec<BatchRows>,
        _: &[PartitionRows],
    ) -> Result<Vec<BatchOutput>> {
        let BatchRows { table, ends } = inputs.remove(0);
        // Ranges follow each other in the order anyway.
        let segment_ends =
            if let Input::Shuffled(_) = self.input { &ends[..ends.len() - 1] } else { &[] };
        Ok(vec![(self.sorter.sort_table(table, segment_ends)?, ends)])
    }
}
