//! The columns that `name=value` directories stand for.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, StringViewArray, new_null_array};
use arrow_schema::{DataType, Field, FieldRef};
use percent_encoding::percent_decode;

use crate::storage::Found;
use crate::{Error, Result};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A column that has one value throughout a file.
pub(crate) struct Constant {
    pub(crate) field: FieldRef,
    value: Option<String>,
}

impl Constant {
    /// One element. A string is a view, so that a long one is not copied for each row.
    pub(crate) fn value(&self) -> ArrayRef {
        let Some(value) = &self.value else { return new_null_array(&DataType::Null, 1) };
        match integer(value).filter(|_| self.field.data_type().is_integer()) {
            Some(number) => Arc::new(Int32Array::from_value(number, 1)),
            None => Arc::new(StringViewArray::from_iter_values([value])),
        }
    }
}

/// Each file's constants. A column is `Int32` if that holds its values in all the files.
pub(crate) fn constants(files: &[Found]) -> Result<Vec<Vec<Constant>>> {
    let pairs = files.iter().map(pairs_of).collect::<Result<Vec<_>>>()?;
    let names_with = |is_integer: bool| -> HashSet<&String> {
        let fits = |value: &String| integer(value).is_some() == is_integer;
        let fitting = pairs.iter().flatten().filter(|(_, value)| value.as_ref().is_some_and(fits));
        fitting.map(|(name, _)| name).collect()
    };
    let integers = &names_with(true) - &names_with(false);
    let constant = |(name, value): &(String, Option<String>)| {
        let data_type = if integers.contains(name) { DataType::Int32 } else { DataType::Utf8 };
        Constant { field: Arc::new(Field::new(name, data_type, true)), value: value.clone() }
    };
    Ok(pairs.iter().map(|pairs| pairs.iter().map(constant).collect()).collect())
}

/// Those below where the search began count, and the unbroken run of them that ends there.
fn pairs_of(Found { path, base_depth }: &Found) -> Result<Vec<(String, Option<String>)>> {
    let directories = Vec::from_iter(path.parent().into_iter().flatten());
    let mut above = directories.iter().take(*base_depth);
    let first = above.rposition(|name| split(name).is_none()).map_or(0, |index| index + 1);
    let refuse = |reason| Error::Unreadable { path: path.clone(), reason };
    let decode = |text| match percent_decode(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(refuse("a directory's name=value is not UTF-8".to_owned())),
    };
    let mut pairs = Vec::<(String, _)>::new();
    for (name, value) in directories[first..].iter().filter_map(|name| split(name)) {
        let (name, value) = (decode(name)?, decode(value)?);
        if pairs.iter().any(|(earlier, _)| *earlier == name) {
            return Err(refuse(format!("two of its directories give the column {name:?}")));
        }
        pairs.push((name, Some(value).filter(|value| value != NULL)));
    }
    Ok(pairs)
}

fn split(name: &OsStr) -> Option<(&[u8], &[u8])> {
    let bytes = name.as_encoded_bytes();
    let at = bytes.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}

fn integer(text: &str) -> Option<i32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
