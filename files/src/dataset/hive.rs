//! The columns that `name=value` directories stand for.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, StringViewArray, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field, FieldRef};
use percent_encoding::percent_decode;

use super::hive_types::HiveRules;
use crate::storage::Found;
use crate::{Error, Result};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A column that has one value throughout a file.
#[derive(Clone)]
pub(crate) struct Constant {
    pub(crate) field: FieldRef,
    /// One element. A string is a view, so that a long one is not copied for each row.
    pub(crate) value: ArrayRef,
    pub(super) spelling: Option<String>,
}

/// Each file's constants.
pub(crate) fn constants(files: &[Found], rules: &HiveRules) -> Result<Vec<Vec<Constant>>> {
    let pairs = files.iter().map(pairs_of).collect::<Result<Vec<_>>>()?;
    // Each column's spellings, with a file that has each.
    let mut spellings = BTreeMap::<&str, BTreeMap<&str, &Path>>::new();
    for (file, (name, value)) in
        files.iter().zip(&pairs).flat_map(|(file, all)| all.iter().map(move |own| (file, own)))
    {
        spellings.entry(name).or_default().extend(value.as_deref().map(|text| (text, &*file.path)));
    }
    let columns = spellings.iter().map(|(&name, own)| Ok((name, column(name, own, rules)?)));
    let columns = columns.collect::<Result<HashMap<_, _>>>()?;
    let constant = |(name, value): &(String, Option<String>)| {
        let (field, values) = &columns[&**name];
        let spelling = value.clone();
        let value = value
            .as_deref()
            .map_or(new_null_array(&DataType::Null, 1), |text| values[text].clone());
        Constant { field: field.clone(), value, spelling }
    };
    Ok(pairs.iter().map(|pairs| pairs.iter().map(constant).collect()).collect())
}

/// Whether these spellings would make one column a string.
pub(super) fn are_strings<'a>(spellings: impl Iterator<Item = &'a str>) -> bool {
    let spellings = spellings.map(|text| (text, Path::new(""))).collect();
    column("", &spellings, &HiveRules::default())
        .is_ok_and(|(field, _)| *field.data_type() == DataType::Utf8)
}

/// A column's field, and the value of each spelling.
fn column<'a>(
    name: &str,
    spellings: &BTreeMap<&'a str, &Path>,
    rules: &HiveRules,
) -> Result<(FieldRef, HashMap<&'a str, ArrayRef>)> {
    let parse_as = |data_type: DataType| {
        let parse = |(&text, &path): (&&'a str, &&Path)| {
            let view: ArrayRef = Arc::new(StringViewArray::from_iter_values([text]));
            let to = if data_type == DataType::Utf8 { &DataType::Utf8View } else { &data_type };
            // Arrow would cut the time off a date.
            let is_too_long = *to == DataType::Date32 && text.len() > "0000-00-00".len();
            let value =
                cast_with_options(&view, to, &CastOptions { safe: false, ..Default::default() });
            value.ok().filter(|_| !is_too_long).map(|value| (text, value)).ok_or_else(|| {
                let reason =
                    format!("its directory gives {name:?} the value {text:?}, which is no {to}");
                Error::Unreadable { path: path.to_owned(), reason }
            })
        };
        let values = spellings.iter().map(parse).collect::<Result<HashMap<_, _>>>()?;
        Ok((Arc::new(Field::new(name, data_type, true)), values))
    };
    if let Some(given) = rules.given.get(name) {
        return parse_as(given.data_type());
    }
    let inferred = rules.infer(spellings.keys().copied());
    // `01234` and `1234` are two folders, and as numbers they would be one key.
    let stay_apart = |(_, values): &(_, HashMap<_, ArrayRef>)| {
        let bytes = values.values().map(|value| value.to_data().buffers()[0].to_vec());
        inferred == DataType::Utf8 || HashSet::<_>::from_iter(bytes).len() == values.len()
    };
    parse_as(inferred.clone()).ok().filter(stay_apart).map_or_else(|| parse_as(DataType::Utf8), Ok)
}

/// Refuses a type for a column that no directory gives, since that is likely a slip.
pub(crate) fn check_given<'a>(
    rules: &HiveRules,
    paths: impl Iterator<Item = &'a Path> + Clone,
) -> Result<()> {
    let is_found = |name: &&String| {
        let mut pairs =
            paths.clone().flat_map(|path| path.parent().into_iter().flatten()).filter_map(split);
        pairs.any(|(own, _)| percent_decode(own).eq(name.bytes()))
    };
    rules.given.keys().find(|name| !is_found(name)).map_or(Ok(()), |name| {
        Err(Error::InvalidHiveType {
            reason: format!("no input has a directory that gives {name:?}"),
        })
    })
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
