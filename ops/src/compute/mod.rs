//! Work on columns in device memory, made of the kernels. It is the same code for both devices.
//!
//! A [`RawArray`] owns nothing. Every unsafe function here needs those that it is given to be live in
//! the order of the engine's stream, and any row numbers to be within them.

mod convert;
mod index;
mod keys;
mod numbers;
mod take;
pub(crate) mod types;

use std::any::Any;
use std::sync::{Arc, Weak};

use arrow_array::Array;
use arrow_schema::SchemaRef;
use gpushuffle::memory::{Buffer, Reservation, Stream};
use gpushuffle::partition::internal::{RawArray, raw_columns, table_from_raw};
use gpushuffle::partition::{self};
use gpushuffle::{Context, Table};
use parking_lot::Mutex;

pub(crate) use self::index::{Groups, Index, Members};
pub(crate) use self::keys::flat;
pub(crate) use self::numbers::{Numbers, Prefix};
use crate::kernels::Launcher;
use crate::{Error, Result};

type Owner = Arc<dyn Any + Send + Sync>;

type Dictionary = (Weak<dyn Array>, Table, Reservation);

pub(crate) struct Engine {
    pub(crate) context: Context,
    pub(crate) kernels: Launcher,
    /// Dictionaries on the device, each with a null after its entries, while the host's one lives.
    dictionaries: Mutex<Vec<Dictionary>>,
}

impl Engine {
    pub(crate) fn new(context: &Context) -> Result<Self> {
        Ok(Engine {
            context: context.clone(),
            kernels: Launcher::new(context)?,
            dictionaries: Mutex::default(),
        })
    }

    pub(crate) fn work(&self) -> Work<'_> {
        Work { engine: self, kept: Vec::new(), allowance: usize::MAX }
    }
}

/// Columns that are ready on the engine's stream, and what keeps them there.
#[derive(Clone)]
pub(crate) struct Frame {
    pub(crate) columns: Vec<RawArray>,
    pub(crate) rows: usize,
    owner: Owner,
}

/// A table of another stream, which must not free it before this one is done with it.
struct Lent(Table, Stream);

impl Drop for Lent {
    fn drop(&mut self) {
        _ = self.0.context().stream().wait_for(&self.1).or_else(|_| self.1.synchronize());
    }
}

impl Frame {
    pub(crate) fn new(engine: &Engine, table: &Table) -> Result<Self> {
        let (ours, theirs) = (&engine.context, table.context());
        if ours.device() != theirs.device() {
            let (table, expected) = (theirs.device().to_string(), ours.device().to_string());
            return Err(partition::Error::WrongDevice { table, expected }.into());
        }
        ours.stream().wait_for(theirs.stream())?;
        let owner = Arc::new(Lent(table.clone(), ours.stream().clone()));
        Ok(Frame { columns: raw_columns(&table), rows: table.num_rows(), owner })
    }

    /// # Safety
    /// The columns must be valid for the schema's types.
    pub(crate) unsafe fn into_table(self, engine: &Engine, schema: &SchemaRef) -> Result<Table> {
        // SAFETY: the caller's promise, and the owner frees them in the order of this stream.
        Ok(unsafe {
            table_from_raw(&engine.context, schema.clone(), self.rows, &self.columns, self.owner)
        }?)
    }
}

/// Makes arrays, and keeps their memory.
pub(crate) struct Work<'a> {
    pub(crate) engine: &'a Engine,
    kept: Vec<Owner>,
    /// The bytes that it may still allocate.
    allowance: usize,
}

impl Work<'_> {
    pub(crate) fn within(self, allowance: usize) -> Self {
        Work { allowance, ..self }
    }

    /// Keeps a frame whose columns go into the result as they are.
    pub(crate) fn keep(&mut self, frame: &Frame) {
        self.kept.push(frame.owner.clone());
    }

    pub(crate) fn hold(&mut self, buffer: Buffer) -> usize {
        let address = buffer.address();
        self.kept.push(Arc::new(buffer));
        address
    }

    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<usize> {
        self.allowance = self.allowance.checked_sub(bytes).ok_or(Error::RowTooLarge)?;
        Ok(self.hold(self.engine.context.allocate(bytes)?))
    }

    /// Room for whole 32-bit words.
    pub(crate) fn allocate_bits(&mut self, count: usize) -> Result<usize> {
        self.allocate(4 * count.div_ceil(32))
    }

    /// The columns must be of this work's own memory, or of frames that it keeps.
    pub(crate) fn finish(self, columns: Vec<RawArray>, rows: usize) -> Frame {
        Frame { columns, rows, owner: Arc::new(self.kept) }
    }
}
