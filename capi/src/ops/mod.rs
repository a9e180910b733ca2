//! Join, group-by and distinct.

pub mod results;
pub mod join;
pub mod group;

use std::sync::Arc;

use arrow_schema::SchemaRef;
use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::Context;
use gpushuffle::partition::ffi::ArrowDeviceArray;
use gpushuffle_ops::Operator;

use crate::error::Result;
use crate::table::{Given, matching, taking};

/// An operator, and what is needed to take the caller's tables in.
pub(crate) struct OperatorHandle<T, const INPUTS: usize = 1> {
    operator: Arc<T>,
    context: Context,
    schemas: [SchemaRef; INPUTS],
}

impl<T: Operator, const INPUTS: usize> OperatorHandle<T, INPUTS> {
    fn new(operator: T, context: &Context, schemas: [SchemaRef; INPUTS]) -> Self {
        OperatorHandle { operator: Arc::new(operator), context: context.clone(), schemas }
    }

    /// # Safety
    /// The array must be as Arrow says.
    unsafe fn insert(
        &self,
        input: usize,
        schema: Option<&FFI_ArrowSchema>,
        array: Option<&mut ArrowDeviceArray>,
    ) -> Result<()> {
        let insert = |given: Given| Ok(self.operator.insert_into(input, given.rows())?);
        // SAFETY: the caller's promise.
        unsafe { taking(&self.context, matching(schema, &self.schemas[input])?, array, insert) }
    }
}
