//! The error codes that a kernel leaves in its task. `kernels/block.cuh` has the same list.

super::u32_enum! {
    TaskError {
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

impl TaskError {
    /// The message for this error in a column that is being read.
    pub(crate) fn reason(self) -> &'static str {
        match self {
            TaskError::BAD_CHECKSUM => "a page does not match its checksum",
            TaskError::BAD_COMPRESSION => "a page does not decompress to the size in its header",
            TaskError::BAD_LEVELS => "a page's repetition or definition levels are damaged",
            TaskError::BAD_INDEX => "an index is outside the dictionary",
            TaskError::BAD_TEXT => "a string is not UTF-8",
            TaskError::BAD_LIST_SIZE => "a fixed-size list has the wrong number of items",
            TaskError::BAD_DECIMAL => "a decimal has more bytes than its type",
            _ => "a page's values are cut short or damaged",
        }
    }
}
