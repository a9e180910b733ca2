//! Chooses the one type that each pair of a join's keys is converted to.

use arrow_schema::DataType::{self, *};
use gpushuffle_compute::types::{Cast, common_type, decoded};

use super::JoinKind;

/// A type that holds every value of both keys, or else one in which they can be compared exactly.
///
/// In that second case it is the type of the side whose keys the result gives, and a value of the other
/// side that has no equal in it matches nothing. A full join gives the keys of both, so it takes the type
/// that holds the most.
pub(super) fn key_type(left: &DataType, right: &DataType, kind: JoinKind) -> Option<DataType> {
    // These joins take some keys from the right side, whose dictionaries differ from the left's.
    let decodes = matches!(kind, JoinKind::Right | JoinKind::Full);
    common_type(left, right, decodes).or_else(|| {
        let (left, right) = (decoded(left), decoded(right));
        Cast::between(left, right).or(Cast::between(right, left))?;
        let own = match (kind, left, right) {
            (JoinKind::Full, Timestamp(ours, zone), Timestamp(theirs, _)) => {
                Timestamp(*ours.max(theirs), zone.clone())
            }
            (JoinKind::Full, Duration(ours), Duration(theirs)) => Duration(*ours.max(theirs)),
            (JoinKind::Full, ..) if left.is_integer() && right.is_integer() => Int64,
            (JoinKind::Full, ..) => Float64,
            (JoinKind::Right, ..) => right.clone(),
            _ => left.clone(),
        };
        Some(if own == Float16 { Float32 } else { own })
    })
}
