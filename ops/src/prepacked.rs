//! An insert in two steps, so that many threads can do its work while rows go in in a set order.

use std::cell::RefCell;
use std::sync::Arc;

use gpushuffle::{Rows, Shuffler};

use crate::Result;
use crate::site::Site;

/// What an insert does with the rows that it has made for one of its shuffles.
pub(crate) type Deliver<'a> = &'a dyn Fn(&Arc<Shuffler>, Rows<'_>) -> Result<()>;

pub(crate) fn insert_now(shuffler: &Arc<Shuffler>, rows: Rows<'_>) -> Result<()> {
    Ok(shuffler.insert(rows)?)
}

/// Rows that have been packed for an operation's shuffles, and can be spilled while they wait.
#[must_use = "the rows are not in the operation yet"]
pub struct Prepacked {
    site: Arc<Site>,
    all: Vec<gpushuffle::Prepacked>,
}

impl Prepacked {
    pub(crate) fn of(
        site: &Arc<Site>,
        insert: impl FnOnce(Deliver<'_>) -> Result<()>,
    ) -> Result<Self> {
        let all = RefCell::new(Vec::new());
        insert(&|shuffler, rows| {
            Ok(shuffler.prepack(rows).map(|own| all.borrow_mut().push(own))?)
        })?;
        Ok(Prepacked { site: site.clone(), all: all.into_inner() })
    }

    /// Gives the rows their place in the order.
    pub fn insert(self) -> Result<()> {
        self.site
            .inserting(|| Ok(self.all.into_iter().try_for_each(gpushuffle::Prepacked::insert)?))
    }
}
