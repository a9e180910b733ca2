//! Hash joins: their options, constructors and inserts.

use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::ffi::ArrowDeviceArray;
use gpushuffle_ops::{Broadcast, Join, JoinKind, JoinRule};

use super::OperatorHandle;
use super::results::gsh_results;
use crate::boundary::{
    Constants, Handle, Poisonable, SizedIn, StringIn, call_on, call_on_into, free, handle,
    sized_struct, slice,
};
use crate::comm::communicator::gsh_communicator;
use crate::error::{Result, gsh_error, gsh_status};
use crate::memory::context::gsh_context;
use crate::partition::partitioning::{gsh_column, gsh_partitioning, read_partitioning};
use crate::table::read_schema;

/// The type of a join.
pub type gsh_join_kind = i32;

/// Every pair of rows that match.
pub const GSH_JOIN_INNER: gsh_join_kind = 0;
/// The inner join, and each unmatched left row with nulls on the right.
pub const GSH_JOIN_LEFT: gsh_join_kind = 1;
/// The left join, and each unmatched right row with nulls on the left.
pub const GSH_JOIN_FULL: gsh_join_kind = 2;
/// Each left row that has a match, once.
pub const GSH_JOIN_SEMI: gsh_join_kind = 3;
/// Each left row that has no match.
pub const GSH_JOIN_ANTI: gsh_join_kind = 4;
/// The inner join, and each unmatched right row with nulls on the left.
pub const GSH_JOIN_RIGHT: gsh_join_kind = 5;

const KINDS: Constants<JoinKind> = Constants {
    type_name: "gsh_join_kind",
    pairs: &[
        (GSH_JOIN_INNER, JoinKind::Inner),
        (GSH_JOIN_LEFT, JoinKind::Left),
        (GSH_JOIN_FULL, JoinKind::Full),
        (GSH_JOIN_SEMI, JoinKind::Semi),
        (GSH_JOIN_ANTI, JoinKind::Anti),
        (GSH_JOIN_RIGHT, JoinKind::Right),
    ],
};

/// Whether one side of a join is copied to every rank, so that the other is not shuffled. Only an
/// inner or a right join can broadcast its left side, and any but a right or a full join its right.
/// Asking for another is an error.
pub type gsh_broadcast = i32;

/// Broadcasts a side if the rule has sizes, that side is at most 32 MiB, and its copies on all
/// ranks add up to at most a quarter of the other side.
pub const GSH_BROADCAST_AUTO: gsh_broadcast = 0;
/// Shuffles both sides.
pub const GSH_BROADCAST_NEVER: gsh_broadcast = 1;
/// Broadcasts the left side.
pub const GSH_BROADCAST_LEFT: gsh_broadcast = 2;
/// Broadcasts the right side.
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

/// The keys and options of a join.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_join_rule {
    /// The size of this struct.
    pub struct_size: usize,
    /// A hash of the left keys, which gives the result its partitions.
    pub partitioning: SizedIn<gsh_partitioning>,
    /// The right keys. By default they have the left keys' names or positions.
    pub right_on: *const gsh_column,
    /// The length of `right_on`.
    pub num_right_on: usize,
    /// An estimate of the left side's bytes over all ranks. Every rank must give the same.
    pub left_bytes: usize,
    /// The estimate for the right side. If both are zero, the sizes are unknown.
    pub right_bytes: usize,
    /// Nonzero if a null key matches a null. By default a row with any null key matches nothing.
    pub nulls_match: u64,
    /// The type of the join.
    pub how: gsh_join_kind,
    /// When a side is broadcast.
    pub broadcast: gsh_broadcast,
    /// What is added to the name of a right column if the left side has it. The default is `_right`.
    pub suffix: StringIn,
}
sized_struct!(gsh_join_rule, first_size = 64);

/// Joins two tables on equal keys. The result has the left columns, and then the right ones that
/// are not keys, with a suffix added to a name that the left has. Thread-safe.
pub struct gsh_join(Poisonable<OperatorHandle<Join, 2>>);
handle!(gsh_join, OperatorHandle<Join, 2>, "join");

fn read_rule(given: SizedIn<gsh_join_rule>) -> Result<JoinRule> {
    let given = given.read_or_zeros()?;
    let partitioning = read_partitioning(given.partitioning)?;
    // SAFETY: the struct is a C caller's, and the header requires its `right_on` to point to
    // `num_right_on` columns.
    let right_on = unsafe { slice(given.right_on, given.num_right_on, "right_on")? };
    let right_on = right_on.iter().map(gsh_column::read).collect::<Result<Vec<_>>>()?;
    let mut rule = JoinRule::new(KINDS.value_of(given.how)?, partitioning);
    if !right_on.is_empty() {
        rule = rule.with_right_on(right_on);
    }
    if let Some(suffix) = given.suffix.optional_text("suffix")? {
        rule = rule.with_suffix(suffix);
    }
    if (given.left_bytes, given.right_bytes) != (0, 0) {
        rule = rule.with_sizes(given.left_bytes, given.right_bytes);
    }
    Ok(rule
        .with_nulls_match(given.nulls_match != 0)
        .with_broadcast(BROADCASTS.value_of(given.broadcast)?))
}

/// Makes a join on one device. Keys that differ in width, layout or encoding are cast to one type.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_join_new(
    context: Option<&gsh_context>,
    left: Option<&FFI_ArrowSchema>,
    right: Option<&FFI_ArrowSchema>,
    rule: SizedIn<gsh_join_rule>,
    out: Option<&mut *mut gsh_join>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        let (rule, schemas) = (read_rule(rule)?, [read_schema(left)?, read_schema(right)?]);
        let join = Join::new(context, schemas[0].clone(), schemas[1].clone(), &rule)?;
        Ok(gsh_join::new(OperatorHandle::new(join, context, schemas)))
    })
}

/// Makes this rank's part of a join across ranks. See `gsh_shuffler_new_across` for `id`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_join_new_across(
    communicator: Option<&gsh_communicator>,
    id: u64,
    left: Option<&FFI_ArrowSchema>,
    right: Option<&FFI_ArrowSchema>,
    rule: SizedIn<gsh_join_rule>,
    out: Option<&mut *mut gsh_join>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(communicator, out, error, |communicator| {
        let (rule, schemas) = (read_rule(rule)?, [read_schema(left)?, read_schema(right)?]);
        let join = Join::across(communicator, id, schemas[0].clone(), schemas[1].clone(), &rule)?;
        Ok(gsh_join::new(OperatorHandle::new(join, communicator.context(), schemas)))
    })
}

/// Takes a table of the left side, as `gsh_shuffler_insert` does. A failure after the table has
/// passed its checks ends the join on every rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_join_insert_left(
    join: Option<&gsh_join>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header requires `array` to be a valid Arrow array of `schema`.
    call_on(join, error, |handle| unsafe { handle.insert(0, schema, array) })
}

/// Like `gsh_join_insert_left`, for the right side.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_join_insert_right(
    join: Option<&gsh_join>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header requires `array` to be a valid Arrow array of `schema`.
    call_on(join, error, |handle| unsafe { handle.insert(1, schema, array) })
}

/// The side that is broadcast, or `GSH_BROADCAST_NEVER`. If one is, the result's rows are spread
/// evenly over the partitions, and not by their keys.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_join_broadcast_side(
    join: Option<&gsh_join>,
    out: Option<&mut gsh_broadcast>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(join, out, error, |handle| {
        BROADCASTS
            .constant_of(handle.operator.broadcast_side().map_or(Broadcast::Never, Broadcast::from))
    })
}

/// Declares that no more inserts will begin, and waits for those in progress. It may be repeated.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_join_finish_inserting(
    join: Option<&gsh_join>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(join, error, |handle| Ok(handle.operator.finish_inserting()?))
}

/// A new handle on the result.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_join_results(
    join: Option<&gsh_join>,
    out: Option<&mut *mut gsh_results>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(join, out, error, |handle| Ok(gsh_results::new(handle.operator.clone())))
}

/// Frees the handle. The operator ends once its `gsh_results` handles are freed too.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_join_free(join: Option<Box<gsh_join>>) {
    free(join);
}
