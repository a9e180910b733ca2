//! Joins.

use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::ffi::ArrowDeviceArray;
use gpushuffle_ops::{Broadcast, Join, JoinKind, JoinRule};

use super::OperatorHandle;
use super::results::gsh_results;
use crate::boundary::{
    Constants, Guarded, Handle, call_on, free, handle, make_from, read_sized, sized_struct,
};
use crate::comm::communicator::gsh_communicator;
use crate::error::{Result, gsh_error, gsh_status};
use crate::memory::context::gsh_context;
use crate::partition::partitioning::{
    gsh_column, gsh_partitioning, read_columns, read_partitioning,
};
use crate::table::read_schema;

/// Which rows a join gives.
pub type gsh_join_kind = i32;

/// Every pair of rows that match.
pub const GSH_JOIN_INNER: gsh_join_kind = 0;
/// Those, and each left row that matches none, with nulls.
pub const GSH_JOIN_LEFT: gsh_join_kind = 1;
/// Those, and each right row that matches none too.
pub const GSH_JOIN_FULL: gsh_join_kind = 2;
/// Each left row that matches any, once.
pub const GSH_JOIN_SEMI: gsh_join_kind = 3;
/// Each left row that matches none.
pub const GSH_JOIN_ANTI: gsh_join_kind = 4;

const KINDS: Constants<JoinKind> = Constants {
    type_name: "gsh_join_kind",
    pairs: &[
        (GSH_JOIN_INNER, JoinKind::Inner),
        (GSH_JOIN_LEFT, JoinKind::Left),
        (GSH_JOIN_FULL, JoinKind::Full),
        (GSH_JOIN_SEMI, JoinKind::Semi),
        (GSH_JOIN_ANTI, JoinKind::Anti),
    ],
};

/// Whether every rank gets all of one side of a join, so that the other need not move. A side whose
/// rows the join keeps on their own never is, and to ask for it is an error.
pub type gsh_broadcast = i32;

/// A side is if the sizes are given, it is at most 32 MiB, and all its copies are a quarter of the
/// other or less.
pub const GSH_BROADCAST_AUTO: gsh_broadcast = 0;
/// Both sides are shuffled.
pub const GSH_BROADCAST_NEVER: gsh_broadcast = 1;
/// The left side is.
pub const GSH_BROADCAST_LEFT: gsh_broadcast = 2;
/// The right side is.
pub const GSH_BROADCAST_RIGHT: gsh_broadcast = 3;

const BROADCASTS: Constants<Broadcast> = Constants {
    type_name: "gsh_broadcast",
    pairs: &[
        (GSH_BROADCAST_AUTO, Broadcast::Auto),
        (GSH_BROADCAST_NEVER, Broadcast::Never),
        (GSH_BROADCAST_LEFT, Broadcast::Left),
        (GSH_BROADCAST_RIGHT, Broadcast::Right),
    ],
};

/// What a join is asked to do.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_join_rule {
    /// The size of this struct.
    pub struct_size: usize,
    /// A hash of the left keys, which gives the result its partitions.
    pub partitioning: *const gsh_partitioning,
    /// The right keys. By default they are given as the left's are.
    pub right_on: *const gsh_column,
    /// How many there are.
    pub num_right_on: usize,
    /// An estimate of the left side's bytes over all ranks, alike on every rank.
    pub left_bytes: usize,
    /// The same for the right. The sizes count as given unless both are zero.
    pub right_bytes: usize,
    /// Not zero if a null key matches a null. By default a row with any null key matches nothing.
    pub nulls_match: u64,
    /// Which rows it gives.
    pub how: gsh_join_kind,
    /// When a side is broadcast.
    pub broadcast: gsh_broadcast,
}
sized_struct!(gsh_join_rule, first_size = 64);

/// Joins two tables on equal keys. The result has the left columns, and then the right ones that are
/// not keys, with `_right` added to a name that the left has. Any threads may use it at once.
pub struct gsh_join(Guarded<OperatorHandle<Join, 2>>);
handle!(gsh_join, OperatorHandle<Join, 2>, "join");

/// # Safety
/// `given` must be null, or as the header says.
unsafe fn read_rule(given: *const gsh_join_rule) -> Result<JoinRule> {
    // SAFETY: the caller's promise.
    let (given, partitioning, right_on) = unsafe {
        let given = read_sized(given)?;
        (
            given,
            read_partitioning(given.partitioning)?,
            read_columns(given.right_on, given.num_right_on, "right_on")?,
        )
    };
    let mut rule = JoinRule::new(KINDS.value_of(given.how)?, partitioning);
    if !right_on.is_empty() {
        rule = rule.with_right_on(right_on);
    }
    if (given.left_bytes, given.right_bytes) != (0, 0) {
        rule = rule.with_sizes(given.left_bytes, given.right_bytes);
    }
    Ok(rule
        .with_nulls_match(given.nulls_match != 0)
        .with_broadcast(BROADCASTS.value_of(given.broadcast)?))
}

/// A join on one device. Keys that differ in width, layout or encoding are brought to one type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_join_new(
    context: Option<&gsh_context>,
    left: Option<&FFI_ArrowSchema>,
    right: Option<&FFI_ArrowSchema>,
    rule: *const gsh_join_rule,
    out: Option<&mut *mut gsh_join>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(context, out, error, |context| {
        // SAFETY: the header's contract.
        let (rule, schemas) =
            (unsafe { read_rule(rule)? }, [read_schema(left)?, read_schema(right)?]);
        let join = Join::new(context, schemas[0].clone(), schemas[1].clone(), &rule)?;
        Ok(gsh_join::new(OperatorHandle::new(join, context, schemas)))
    })
}

/// One rank's side of the same across a communicator, as for `gsh_shuffler_new_across`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_join_new_across(
    communicator: Option<&gsh_communicator>,
    id: u64,
    left: Option<&FFI_ArrowSchema>,
    right: Option<&FFI_ArrowSchema>,
    rule: *const gsh_join_rule,
    out: Option<&mut *mut gsh_join>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(communicator, out, error, |communicator| {
        // SAFETY: the header's contract.
        let (rule, schemas) =
            (unsafe { read_rule(rule)? }, [read_schema(left)?, read_schema(right)?]);
        let join = Join::across(communicator, id, schemas[0].clone(), schemas[1].clone(), &rule)?;
        Ok(gsh_join::new(OperatorHandle::new(join, communicator.context(), schemas)))
    })
}

/// Takes a table of the left side, as `gsh_shuffler_insert` does. A failure after the rows
/// have been checked ends the work on every rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_join_insert_left(
    join: Option<&gsh_join>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header's contract.
    call_on(join, error, |own| unsafe { own.insert(0, schema, array) })
}

/// The same for the right side.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_join_insert_right(
    join: Option<&gsh_join>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header's contract.
    call_on(join, error, |own| unsafe { own.insert(1, schema, array) })
}

/// The side that every rank gets whole, or `GSH_BROADCAST_NEVER`. If there is one, the result is spread
/// evenly and not by its keys.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_join_broadcast_side(
    join: Option<&gsh_join>,
    out: Option<&mut gsh_broadcast>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(join, out, error, |own| {
        BROADCASTS
            .constant_of(own.operator.broadcast_side().map_or(Broadcast::Never, Broadcast::from))
    })
}

/// Says that no more inserts will begin, and waits for those under way. It may be said again.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_join_finish_inserting(
    join: Option<&gsh_join>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(join, error, |own| Ok(own.operator.finish_inserting()?))
}

/// A new handle to the result.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_join_results(
    join: Option<&gsh_join>,
    out: Option<&mut *mut gsh_results>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(join, out, error, |own| Ok(gsh_results::new(own.operator.clone())))
}

/// Frees the handle. The work ends once the handles to its result have been freed too.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_join_free(join: Option<Box<gsh_join>>) {
    free(join);
}
