//! Translates between C's constants and Rust's enums.

use crate::error::{Result, gsh_error};

/// The C constants of one type, each paired with its Rust value.
pub(crate) struct Constants<T: 'static> {
    pub(crate) type_name: &'static str,
    pub(crate) pairs: &'static [(i32, T)],
}

impl<T: Copy + PartialEq> Constants<T> {
    pub(crate) fn value_of(&self, constant: i32) -> Result<T> {
        let unknown =
            || gsh_error::invalid(format!("{constant} is not a valid {}", self.type_name));
        self.pairs.iter().find(|pair| pair.0 == constant).map(|pair| pair.1).ok_or_else(unknown)
    }

    pub(crate) fn constant_of(&self, value: T) -> Result<i32> {
        let unknown = || gsh_error::internal(format!("a {} has no constant", self.type_name));
        self.pairs.iter().find(|pair| pair.1 == value).map(|pair| pair.0).ok_or_else(unknown)
    }
}
