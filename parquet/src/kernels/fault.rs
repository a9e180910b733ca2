//! Why a task failed.

super::codes! {
    Fault {
        NONE = 0,
        BAD_CHECKSUM = 1,
        BAD_COMPRESSION = 2,
        BAD_LEVELS = 3,
        BAD_VALUES = 4,
        BAD_INDEX = 5,
        BAD_TEXT = 6,
        BAD_LIST_SIZE = 7,
        BAD_DECIMAL = 8,
        UNEXPECTED_NULL = 9,
    }
}

impl Fault {
    /// What is wrong with a column that is being read.
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Fault::BAD_CHECKSUM => "a page does not match its checksum",
            Fault::BAD_COMPRESSION => "a page does not decompress to the size in its header",
            Fault::BAD_LEVELS => "a page's repetition or definition levels are damaged",
            Fault::BAD_INDEX => "an index is outside the dictionary",
            Fault::BAD_TEXT => "a string is not UTF-8",
            Fault::BAD_LIST_SIZE => "a fixed-size list has another size",
            Fault::BAD_DECIMAL => "a decimal has more bytes than its type",
            _ => "a page's values are cut short or damaged",
        }
    }
}
