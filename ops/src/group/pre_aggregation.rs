//! Decides from the rows so far whether the next ones are reduced before the shuffle, and how many at once.

/// The hash table of more keys would not fit a GPU's cache.
const TRIAL_ROWS: usize = 1 << 21;
/// With fewer groups than this, a slice of any size uses so few of its slots that they stay in the cache.
const FEW_GROUPS: usize = TRIAL_ROWS / 4;
/// After a slice that did not shrink, this many times its rows are shuffled as they are. That grows with
/// each further one in a row, up to the last factor.
const SKIP_FACTORS: [usize; 2] = [7, 31];

#[derive(Default)]
pub(super) struct PreAggregation {
    rows_to_skip: usize,
    failures_in_a_row: usize,
    has_few_groups: bool,
}

impl PreAggregation {
    /// How many of the next `rows` are shuffled as they are.
    pub(super) fn skip(&mut self, rows: usize) -> usize {
        let skipped = rows.min(self.rows_to_skip);
        self.rows_to_skip -= skipped;
        skipped
    }

    /// The most rows to reduce at once, if there is room for `fitting` groups. `is_cheap` says that a trial
    /// would save too little to be worth the duplicates that it misses.
    pub(super) fn slice_rows(&self, fitting: usize, is_cheap: bool) -> usize {
        if self.has_few_groups || is_cheap { fitting.max(TRIAL_ROWS) } else { TRIAL_ROWS }
    }

    /// Takes note that reducing a slice to this many `groups` paid.
    pub(super) fn record_gain(&mut self, groups: usize) {
        *self = PreAggregation { has_few_groups: groups <= FEW_GROUPS, ..Default::default() };
    }

    /// Takes note that reducing a slice of this many `rows` did not pay.
    pub(super) fn record_no_gain(&mut self, rows: usize) {
        let factor = SKIP_FACTORS[self.failures_in_a_row.min(SKIP_FACTORS.len() - 1)];
        self.rows_to_skip = factor * rows.min(TRIAL_ROWS);
        self.failures_in_a_row += 1;
        self.has_few_groups = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_method_changes_when_the_first_rows_misled() {
        let mut policy = PreAggregation::default();
        assert_eq!(policy.slice_rows(1 << 30, true), 1 << 30);
        assert_eq!((policy.skip(100), policy.slice_rows(1 << 30, false)), (0, TRIAL_ROWS));
        policy.record_gain(100);
        assert_eq!((policy.skip(100), policy.slice_rows(1 << 30, false)), (0, 1 << 30));
        policy.record_no_gain(1 << 30);
        assert_eq!(
            (policy.skip(usize::MAX), policy.slice_rows(1 << 30, false)),
            (7 * TRIAL_ROWS, TRIAL_ROWS)
        );
        policy.record_no_gain(10);
        assert_eq!([policy.skip(300), policy.skip(300), policy.skip(300)], [300, 10, 0]);
        policy.record_gain(FEW_GROUPS + 1);
        assert_eq!((policy.skip(100), policy.slice_rows(1 << 30, false)), (0, TRIAL_ROWS));
    }
}
