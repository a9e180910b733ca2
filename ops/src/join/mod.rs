//! A hash join of two shuffled sides.

mod columns;
mod matching;
mod partition;
mod rule;
mod skew;

use std::fmt;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use gpushuffle::{Communicator, Context, Partitioning, Rows};

use self::columns::Columns;
use self::partition::Joiner;
pub use self::rule::{Broadcast, JoinKind, JoinRule, Side};
use crate::prepacked::{Deliver, Prepacked, insert_now};
use crate::site::{Setup, with_keys};
use crate::{Result, Results};

/// Joins two tables on equal keys. See the [crate's example](crate).
///
/// The result has the left columns, and then the right ones that are not keys, with `_right` added
/// to a name that the left has. Semi and anti joins give only the left columns. Keys that differ in
/// width, layout or encoding are brought to one type, which the result has too.
///
/// Any number of threads may use it at once.
pub struct Join {
    joiner: Arc<Joiner>,
    results: Results,
}

impl Join {
    /// A join on one device.
    pub fn new(
        context: &Context,
        left: SchemaRef,
        right: SchemaRef,
        rule: &JoinRule,
    ) -> Result<Self> {
        Self::begin(Setup::alone(context), [&left, &right], rule)
    }

    /// One rank's side of a join across all the ranks of a communicator, as
    /// [`Shuffler::across`](gpushuffle::Shuffler::across).
    pub fn across(
        communicator: &Communicator,
        id: u64,
        left: SchemaRef,
        right: SchemaRef,
        rule: &JoinRule,
    ) -> Result<Self> {
        Self::begin(Setup::across(communicator, id), [&left, &right], rule)
    }

    fn begin(setup: Setup<'_>, schemas: [&SchemaRef; 2], rule: &JoinRule) -> Result<Self> {
        let (place @ (rank, size), count) = (setup.place(), rule.partitioning.partitions());
        let broadcast = rule.choose(size);
        let operation = format!(
            "a join ({}, into {count} partitions with {:?} ownership, with nulls {}matching and {} broadcast)",
            rule.kind,
            rule.partitioning.ownership(),
            if rule.nulls_match { "" } else { "not " },
            if let Ok(Some(side)) = broadcast {
                format!("the {side} side")
            } else {
                "nothing".to_owned()
            },
        );
        let (site, (columns, broadcast, shufflers)) = setup.finish(operation, |setup| {
            let (columns, broadcast) = (Columns::new(schemas, rule)?, broadcast?);
            let mut shuffler = |side: Side| {
                let schema = &columns.intakes[side as usize].schema;
                let hashed =
                    with_keys(&rule.partitioning, columns.keys[side as usize].iter().copied())?;
                if broadcast.is_some() {
                    setup.check_keys(schema, &hashed)?;
                }
                let owned = hashed.clone().with_owners(size).owned_by(rank.index()).len();
                match broadcast {
                    None => setup.shuffle(schema, &hashed),
                    Some(small) if small == side => setup.all_gather(schema),
                    Some(_) => setup.keep_here(schema, &Partitioning::round_robin(owned)),
                }
            };
            let shufflers = [shuffler(Side::Left)?, shuffler(Side::Right)?];
            columns
                .intakes
                .iter()
                .zip(&columns.keys)
                .for_each(|(own, keys)| setup.allow_for(&own.schema, keys));
            Ok((columns, broadcast, shufflers))
        })?;
        let schema = columns.schema.clone();
        let joiner = Arc::new(Joiner::new(&site, rule, columns, shufflers, broadcast));
        Ok(Join {
            results: Results::new(site, joiner.clone(), schema, &rule.partitioning, place),
            joiner,
        })
    }

    /// Adds rows of the left side. The caller may drop them on return.
    pub fn insert_left<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<()> {
        self.insert(Side::Left, rows.into(), &insert_now)
    }

    /// Adds rows of the right side. The caller may drop them on return.
    pub fn insert_right<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<()> {
        self.insert(Side::Right, rows.into(), &insert_now)
    }

    /// The first of an insert's two steps, or `None` if this side has to be inserted in order.
    #[doc(hidden)]
    pub fn prepack(&self, side: Side, rows: Rows<'_>) -> Result<Option<Prepacked>> {
        let prepack =
            || Prepacked::of(&self.joiner.site, |deliver| self.insert(side, rows, deliver));
        self.joiner.shufflers[side as usize].packs_in_any_order().then(prepack).transpose()
    }

    fn insert(&self, side: Side, rows: Rows<'_>, deliver: Deliver<'_>) -> Result<()> {
        let Joiner { site, columns, shufflers, .. } = &*self.joiner;
        let intake = &columns.intakes[side as usize];
        // SAFETY: it is given admitted rows.
        intake.admit(site, rows, |rows| unsafe {
            intake.insert(site, rows, |rows| deliver(&shufflers[side as usize], rows))
        })
    }

    /// Says that no more inserts will begin, on either side. Saying it again does nothing.
    pub fn finish_inserting(&self) -> Result<()> {
        self.results.site.finish_inserting()
    }

    /// The side that every rank gets whole. The result is then spread evenly, and not by its keys.
    pub fn broadcast_side(&self) -> Option<Side> {
        self.joiner.broadcast
    }

    /// The result.
    pub fn results(&self) -> &Results {
        &self.results
    }
}

impl fmt::Debug for Join {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Join({}, {:?})", self.joiner.kind, self.results)
    }
}
