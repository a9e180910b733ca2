//! Reads the declarations of a header that cbindgen has written.

/// Our declarations, without comments or Arrow's.
pub struct Declarations(String);

pub struct Function {
    pub name: String,
    pub prototype: String,
}

impl Declarations {
    pub fn of(header: &str) -> Self {
        let (_, ours) = header.split_once("#endif /* ARROW_C_DEVICE_STREAM_INTERFACE */").unwrap();
        let pieces =
            ours.split("/*").map(|piece| piece.split_once("*/").map_or(piece, |(_, code)| code));
        Declarations(pieces.collect())
    }

    pub fn constants(&self) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(|line| line.strip_prefix("#define ")?.split(' ').next())
    }

    /// Each field, with its struct's name.
    pub fn fields(&self) -> Vec<(&str, &str)> {
        let structs = self.0.split("typedef struct ").filter_map(|text| text.split_once(" {\n"));
        let structs = structs.filter(|(name, _)| !name.contains(char::is_whitespace));
        let mut fields = Vec::new();
        for (name, body) in structs {
            for field in body.split_once('}').unwrap().0.split_terminator(';') {
                let declarator = match field.split_once("(*") {
                    Some((_, callback)) => callback.split(')').next(),
                    None => field.split('[').next().unwrap().split([' ', '*']).next_back(),
                };
                fields.extend(
                    declarator
                        .map(str::trim)
                        .filter(|field| !field.is_empty())
                        .map(|field| (name, field)),
                );
            }
        }
        fields
    }

    pub fn functions(&self) -> Vec<Function> {
        let (_, block) = self.0.split_once("#endif // __cplusplus").unwrap();
        let function = |text: &str| {
            let prototype = Vec::from_iter(text.split_whitespace()).join(" ");
            let name = prototype.split_once('(')?.0.split([' ', '*']).next_back()?.to_owned();
            Some(Function { name, prototype })
        };
        block.split(';').filter_map(function).collect()
    }
}
