//! Hive partition columns: parses the `name=value` directories in each file's path into constant
//! columns.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, StringViewArray, make_array, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field, FieldRef};
use percent_encoding::percent_decode;

use super::InputRules;
use super::earlier_outputs::HiveTypes;
use crate::output::NULL_TEXT;
use crate::storage::ListedFile;
use crate::{Error, Result};

/// A Hive partition column of one file, in which every row has the same value.
#[derive(Clone)]
pub(crate) struct Constant {
    pub(crate) field: FieldRef,
    /// An array of one element. A string is a view, so that a long one is not copied for each row.
    pub(crate) value: ArrayRef,
    /// The value as the directory's name has it, after percent-decoding, or `None` for null.
    pub(super) text: Option<String>,
}

/// The Hive partition columns of each file. A column has one type in all the files: the caller's, or
/// else the `stored` one that it was written in, or else one that is inferred.
pub(super) fn constants(
    files: &[ListedFile],
    rules: &InputRules,
    stored: &HiveTypes,
) -> Result<Vec<Vec<Constant>>> {
    let pairs = files.iter().map(pairs_of).collect::<Result<Vec<_>>>()?;
    // The distinct texts of each column, each with a file to name in an error.
    let mut texts = BTreeMap::<&str, BTreeMap<&str, &Path>>::new();
    for (ListedFile { path, .. }, pairs) in files.iter().zip(&pairs) {
        for (name, value) in pairs {
            texts.entry(name).or_default().extend(value.as_deref().map(|text| (text, &**path)));
        }
    }
    let columns = texts
        .iter()
        .map(|(&name, texts)| Ok((name, column(name, texts, rules, stored.get(name))?)));
    let columns = columns.collect::<Result<HashMap<_, _>>>()?;
    let constant = |(name, value): &(String, Option<String>)| {
        let (field, values) = &columns[&**name];
        let text = value.clone();
        let value = value
            .as_deref()
            .map_or(new_null_array(&DataType::Null, 1), |text| values[text].clone());
        Constant { field: field.clone(), value, text }
    };
    Ok(pairs.iter().map(|pairs| pairs.iter().map(constant).collect()).collect())
}

/// Whether a column with these values would be inferred to be a string.
pub(super) fn are_strings<'a>(texts: impl Iterator<Item = &'a str>) -> bool {
    let texts = texts.map(|text| (text, Path::new(""))).collect();
    column("", &texts, &InputRules::default(), None)
        .is_ok_and(|(field, _)| *field.data_type() == DataType::Utf8)
}

/// Chooses a column's type, and returns its field and the parsed value of each text.
fn column<'a>(
    name: &str,
    texts: &BTreeMap<&'a str, &Path>,
    rules: &InputRules,
    stored: Option<&DataType>,
) -> Result<(FieldRef, HashMap<&'a str, ArrayRef>)> {
    let parse_as = |data_type: DataType| {
        let parse = |(&text, &path): (&&'a str, &&Path)| {
            parse_value(text, &data_type).map(|value| (text, value)).ok_or_else(|| {
                let reason = format!(
                    "its directory gives {name:?} the value {text:?}, which is not a valid {data_type}"
                );
                Error::Unreadable { path: path.to_owned(), reason }
            })
        };
        let values = texts.iter().map(parse).collect::<Result<HashMap<_, _>>>()?;
        Ok((Arc::new(Field::new(name, data_type, true)), values))
    };
    if let Some(hive_type) = rules.options.hive_types.get(name) {
        return parse_as(hive_type.data_type());
    }
    // Other tools may have added directories beside ours, whose values need not fit.
    if let Some(Ok(parsed)) = stored.cloned().map(parse_as) {
        return Ok(parsed);
    }
    let inferred = rules.infer(texts.keys().copied());
    // Fall back to strings if two texts parse to one value, as `01234` and `1234` do. They are
    // different directories, and must not become one key.
    let stay_distinct = |(_, values): &(_, HashMap<_, ArrayRef>)| {
        let bytes = values.values().map(|value| value.to_data().buffers()[0].to_vec());
        inferred == DataType::Utf8 || HashSet::<_>::from_iter(bytes).len() == values.len()
    };
    let parsed = parse_as(inferred.clone()).ok().filter(stay_distinct);
    parsed.map_or_else(|| parse_as(DataType::Utf8), Ok)
}

/// An array of one element, or `None` if the text is not of this type.
pub(crate) fn parse_value(text: &str, data_type: &DataType) -> Option<ArrayRef> {
    let view: ArrayRef = Arc::new(StringViewArray::from_iter_values([text]));
    let strict = CastOptions { safe: false, ..Default::default() };
    let cast = |to: &DataType| cast_with_options(&view, to, &strict).ok();
    match data_type {
        DataType::Utf8 => Some(view),
        // Arrow would cut the time off a date.
        DataType::Date32 if text.len() > "0000-00-00".len() => None,
        // Arrow needs a database to parse in a named zone, even UTC. Without a zone it gives UTC.
        DataType::Timestamp(unit, _) => {
            let in_utc = cast(&DataType::Timestamp(*unit, None))?.into_data().into_builder();
            in_utc.data_type(data_type.clone()).build().ok().map(make_array)
        }
        _ => cast(data_type),
    }
}

/// Refuses an explicit type for a column that no directory gives, since that is likely a typo.
pub(crate) fn check_explicit_types<'a>(
    rules: &InputRules,
    paths: impl Iterator<Item = &'a Path> + Clone,
) -> Result<()> {
    let is_found = |name: &&String| {
        let mut pairs =
            paths.clone().flat_map(|path| path.parent().into_iter().flatten()).filter_map(split);
        pairs.any(|(found, _)| percent_decode(found).eq(name.bytes()))
    };
    rules.options.hive_types.keys().find(|name| !is_found(name)).map_or(Ok(()), |name| {
        Err(Error::InvalidHiveType {
            reason: format!("no input has a directory that gives {name:?}"),
        })
    })
}

/// The names and values in a file's path. Every `name=value` directory below the base of the search
/// counts, and so does an unbroken run of them that ends at the base.
fn pairs_of(ListedFile { path, base_depth }: &ListedFile) -> Result<Vec<(String, Option<String>)>> {
    let directories = Vec::from_iter(path.parent().into_iter().flatten());
    let mut above = directories.iter().take(*base_depth);
    let first = above.rposition(|name| split(name).is_none()).map_or(0, |index| index + 1);
    let unreadable = |reason| Error::Unreadable { path: path.clone(), reason };
    let decode = |text| match percent_decode(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(unreadable("a directory's name=value is not UTF-8".to_owned())),
    };
    let mut pairs = Vec::<(String, _)>::new();
    for (name, value) in directories[first..].iter().filter_map(|name| split(name)) {
        // A string that only looks like the null's text has a character escaped.
        let is_null = value == NULL_TEXT.as_bytes();
        let (name, value) = (decode(name)?, decode(value)?);
        if pairs.iter().any(|(earlier, _)| *earlier == name) {
            return Err(unreadable(format!("two of its directories give the column {name:?}")));
        }
        pairs.push((name, (!is_null).then_some(value)));
    }
    Ok(pairs)
}

fn split(name: &OsStr) -> Option<(&[u8], &[u8])> {
    let bytes = name.as_encoded_bytes();
    let at = bytes.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}
