//! Finds the column, or the field of a struct column, that a key names.

use arrow_schema::{DataType, Field, Fields, Schema};

use crate::{Column, Error, Result};

/// A column, or a field inside its structs at any depth.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPath {
    /// The position of the top-level column.
    pub column: usize,
    /// The position of the field in each struct on the way down. It is empty for the column itself.
    pub fields: Vec<usize>,
}

impl FieldPath {
    /// Looks for a column of that very name, and then for a field such as `meta.url`.
    pub fn find(column: &Column, schema: &Schema) -> Result<Self> {
        match (column.index_in(schema), column) {
            (Err(Error::UnknownColumn { mut columns, .. }), Column::Name(name)) => {
                match &search(schema.fields(), name, "", &mut columns)[..] {
                    [] => Err(Error::UnknownColumn { column: column.clone(), columns }),
                    [path] => Ok(FieldPath { column: path[0], fields: path[1..].to_vec() }),
                    _ => Err(Error::AmbiguousColumn { name: name.clone() }),
                }
            }
            (found, _) => found.map(FieldPath::from),
        }
    }

    /// [`FieldPath::find`] for each of `columns`.
    pub fn find_all(columns: &[Column], schema: &Schema) -> Result<Vec<Self>> {
        columns.iter().map(|column| Self::find(column, schema)).collect()
    }

    /// The column's position, unless the path leads into it.
    pub fn top_level(&self) -> Option<usize> {
        self.fields.is_empty().then_some(self.column)
    }

    /// The field as a column of its own. It has the whole path as its name, and is null wherever a
    /// struct around it is.
    pub fn field_in(&self, schema: &Schema) -> Field {
        self.fields.iter().fold(schema.field(self.column).clone(), |parent, &at| {
            let DataType::Struct(fields) = parent.data_type() else {
                unreachable!("a path leads only through structs")
            };
            let name = format!("{}.{}", parent.name(), fields[at].name());
            let is_nullable = parent.is_nullable() || fields[at].is_nullable();
            Field::clone(&fields[at]).with_name(name).with_nullable(is_nullable)
        })
    }
}

impl From<usize> for FieldPath {
    fn from(column: usize) -> Self {
        FieldPath { column, fields: Vec::new() }
    }
}

/// Every path that spells `name`, since fields may have dots in their own names. The fields of the
/// structs that it enters are added to `seen`, after `prefix`, for an error to list.
fn search(fields: &Fields, name: &str, prefix: &str, seen: &mut Vec<String>) -> Vec<Vec<usize>> {
    let mut paths = Vec::new();
    for (at, field) in fields.iter().enumerate() {
        let rest = name.strip_prefix(field.name().as_str());
        if rest == Some("") {
            paths.push(vec![at]);
        } else if let Some(rest) = rest.and_then(|rest| rest.strip_prefix('.'))
            && let DataType::Struct(children) = field.data_type()
        {
            let prefix = format!("{prefix}{}.", field.name());
            seen.extend(children.iter().map(|child| format!("{prefix}{}", child.name())));
            let inner = search(children, rest, &prefix, seen);
            paths.extend(inner.into_iter().map(|path| [vec![at], path].concat()));
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaf(name: &str) -> Field {
        Field::new(name, DataType::Int32, false)
    }

    fn find(name: &str, columns: Vec<Field>) -> Result<(usize, Vec<usize>), String> {
        let found = FieldPath::find(&name.into(), &Schema::new(columns));
        found.map(|path| (path.column, path.fields)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_column_of_the_very_name_wins_over_a_field() {
        let meta = Field::new_struct("meta", vec![leaf("id"), leaf("url")], true);
        assert_eq!(find("meta.url", vec![meta.clone()]), Ok((0, vec![1])));
        assert_eq!(find("meta.url", vec![meta, leaf("meta.url")]), Ok((1, vec![])));
    }

    #[test]
    fn names_with_dots_are_found_unless_two_paths_spell_the_same() {
        let first = Field::new_struct("a", vec![leaf("b.c")], false);
        let second = Field::new_struct("a.b", vec![leaf("d"), leaf("c")], false);
        assert_eq!(find("a.b.d", vec![first.clone(), second.clone()]), Ok((1, vec![0])));
        assert_eq!(find("a.b.c", vec![first.clone()]), Ok((0, vec![0])));
        assert!(find("a.b.c", vec![first, second]).unwrap_err().contains("more than one"));
    }

    #[test]
    fn a_missing_field_lists_those_of_its_struct() {
        let meta = Field::new_struct("meta", vec![leaf("url")], true);
        let expected = r#"there is no column "meta.uri" (did you mean "meta.url"?): the columns are "meta", "n", "meta.url""#;
        assert_eq!(find("meta.uri", vec![meta, leaf("n")]).unwrap_err(), expected);
    }

    #[test]
    fn a_field_is_nullable_if_a_struct_around_it_is() {
        let inner = Field::new_struct("b", vec![leaf("c")], false);
        let schema = Schema::new(vec![Field::new_struct("a", vec![inner], true)]);
        let path = FieldPath::find(&"a.b.c".into(), &schema).unwrap();
        assert_eq!(path.field_in(&schema), leaf("a.b.c").with_nullable(true));
    }
}
