//! Gives a dataset's JSON Lines files their types, from the caller, from a manifest or by inference.
//!
//! A line may lack any field, so how lines are spread over files says nothing. All the files are
//! therefore inferred together, and need no union by name among themselves.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use arrow_schema::{FieldRef, Schema, SchemaRef};
use gpushuffle::Context;

use super::earlier_outputs::EarlierOutputs;
use super::{Dataset, Input, InputFile, InputRules, Opener, Selection};
use crate::formats::json::{Indexer, JsonLayout, ScanRequest, ScanResult, readable_schema};
use crate::{Error, Result, formats, threads};

/// The types of a file that are known before it is scanned.
#[derive(Clone, Default)]
pub(super) struct KnownTypes {
    /// From the manifest of the job that wrote the file. Such a file may be empty.
    pub(super) stored: Option<SchemaRef>,
    /// From the caller, which comes first.
    pub(super) given: Option<SchemaRef>,
}

/// The files that no other format claims.
pub(super) fn candidates<'a>(
    context: &Context,
    files: &'a mut [InputFile],
    opener: &Opener,
) -> Result<Vec<&'a mut InputFile>> {
    let threads = opener.threads(context);
    let found =
        threads::map(files, threads, |file| formats::detect(&opener.storage.open(&file.path)?));
    let found = found.into_iter().collect::<Result<Vec<_>>>()?;
    Ok(files
        .iter_mut()
        .zip(found)
        .filter_map(|(file, magic)| magic.is_none().then_some(file))
        .collect())
}

/// Looks up the types of each file.
pub(super) fn known_types(
    context: &Context,
    files: &[&mut InputFile],
    opener: &Opener,
    rules: &InputRules,
    outputs: &mut EarlierOutputs<'_>,
) -> Result<Vec<KnownTypes>> {
    let given = rules.options.schema_file.as_ref().map(|path| {
        let input = Input::Paths(vec![path.clone()]);
        let rules = InputRules { storage: rules.storage.clone(), ..InputRules::default() };
        readable_schema(
            &Dataset::discover(context, &input, &rules, &[], Selection::All)?.columns.schema,
        )
        .map_err(|error| match error {
            Error::NotForJsonLines { column, what } => Error::InvalidInputOption {
                reason: format!(
                    "JSON Lines cannot hold {what}, which column {column:?} of --schema has"
                ),
            },
            other => other,
        })
    });
    let given = given.transpose()?;
    let mut of_file = |path: &Path| {
        let (output, bytes) = outputs.find(path)?;
        (bytes == opener.storage.open(path).ok()?.len).then(|| output.json_schema.clone())?
    };
    let types =
        |file: &&mut InputFile| KnownTypes { stored: of_file(&file.path), given: given.clone() };
    Ok(files.iter().map(types).collect())
}

/// Scans the files, and sets the layout of each.
pub(super) fn index(
    context: &Context,
    files: &mut [&mut InputFile],
    types: &[KnownTypes],
    opener: &Opener,
    rules: &InputRules,
) -> Result<()> {
    let requests = Vec::from_iter(files.iter().zip(types).map(|(file, types)| ScanRequest {
        path: &file.path,
        is_inferred: types.stored.is_none() && types.given.is_none(),
        watched: file.constants.iter().map(|constant| &**constant.field.name()).collect(),
    }));
    let (storage, projection) = (&*opener.storage, Arc::new(opener.projection.clone()));
    let indexer =
        Indexer { context, storage, projection: &projection, ranks: rules.ranks.as_ref() };
    let ScanResult { files: indexes, inferred, others } = indexer.scan(&requests)?;
    let inferred = Arc::new(Schema::new(inferred));
    // One schema serves both sides of a join, so each has only the columns that its lines do.
    let present = HashSet::<&String>::from_iter(others.iter().map(|field| field.name()));
    let given = types.first().and_then(|types| types.given.as_ref());
    let given = given
        .map(|all| without(all, |field| rules.is_join_side && !present.contains(field.name())));
    for ((file, index), KnownTypes { stored, .. }) in files.iter_mut().zip(indexes).zip(types) {
        if index.is_empty() && stored.is_none() {
            let reason = "it is empty, so it may have been cut short".to_owned();
            return Err(Error::Unreadable { path: file.path.clone(), reason });
        }
        // If no line has a Hive partition column, the directory gives its value.
        let is_from_directory = |field: &FieldRef| {
            let mut constants = file.constants.iter().zip(&index.watched);
            constants.any(|(constant, in_lines)| !in_lines && constant.field.name() == field.name())
        };
        let schema =
            without(given.as_ref().or(stored.as_ref()).unwrap_or(&inferred), is_from_directory);
        file.json = Some(Arc::new(JsonLayout { index, schema, projection: projection.clone() }));
    }
    Ok(())
}

fn without(schema: &SchemaRef, is_dropped: impl Fn(&FieldRef) -> bool) -> SchemaRef {
    let kept = Vec::from_iter(schema.fields().iter().filter(|field| !is_dropped(field)).cloned());
    match kept.len() == schema.fields().len() {
        true => schema.clone(),
        false => Arc::new(Schema::new_with_metadata(kept, schema.metadata().clone())),
    }
}
