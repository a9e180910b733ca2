//! DLPack's structs, and who owns one that is in a capsule.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
pub const CUDA_HOST: i32 = 3;
pub const CUDA_MANAGED: i32 = 13;
const READ_ONLY: u64 = 1;

/// `DLTensor`, with its device and type laid out in place.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tensor {
    pub data: usize,
    pub device_type: i32,
    pub device_id: i32,
    pub ndim: i32,
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
    pub shape: *const i64,
    pub strides: *const i64,
    pub byte_offset: u64,
}

type Deleter<T> = Option<unsafe extern "C" fn(*mut T)>;

/// `DLManagedTensor`.
#[repr(C)]
pub struct Legacy {
    tensor: Tensor,
    manager: *mut c_void,
    deleter: Deleter<Self>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
pub struct Versioned {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: Deleter<Self>,
    flags: u64,
    tensor: Tensor,
}

const _: () = assert!(size_of::<Legacy>() == 64 && size_of::<Versioned>() == 80);

pub trait Managed: Sized + 'static {
    /// A capsule's name before and after a consumer takes the tensor over.
    const NAMES: [&'static CStr; 2];

    fn new(tensor: Tensor, deleter: Deleter<Self>) -> Self;
    /// `None` if it is of a later major version.
    fn tensor(&self) -> Option<Tensor>;
    fn deleter(&self) -> Deleter<Self>;
}

impl Managed for Legacy {
    const NAMES: [&'static CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn new(tensor: Tensor, deleter: Deleter<Self>) -> Self {
        Legacy { tensor, manager: null_mut(), deleter }
    }

    fn tensor(&self) -> Option<Tensor> {
        Some(self.tensor)
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }
}

impl Managed for Versioned {
    const NAMES: [&'static CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn new(tensor: Tensor, deleter: Deleter<Self>) -> Self {
        // No GPU library has arrays that are only read.
        let flags = if tensor.device_type == CPU { READ_ONLY } else { 0 };
        Versioned { version: [1, 0], manager: null_mut(), deleter, flags, tensor }
    }

    fn tensor(&self) -> Option<Tensor> {
        (self.version[0] == 1).then_some(self.tensor)
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }
}

/// Calls the deleter when dropped.
pub struct Owned<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets any thread call the deleter, and nothing changes the struct.
unsafe impl<M: Managed> Send for Owned<M> {}
// SAFETY: as above.
unsafe impl<M: Managed> Sync for Owned<M> {}

impl<M: Managed> Owned<M> {
    /// Takes the tensor over, if the capsule has one of this kind.
    pub fn take(capsule: &Bound<'_, PyCapsule>) -> Option<(Tensor, Self)> {
        let managed = capsule.pointer_checked(Some(M::NAMES[0])).ok()?.cast::<M>();
        // SAFETY: the name vouches for the struct, and the new name is static.
        unsafe {
            let tensor = managed.as_ref().tensor()?;
            ffi::PyCapsule_SetName(capsule.as_ptr(), M::NAMES[1].as_ptr());
            Some((tensor, Owned(managed)))
        }
    }
}

impl<M: Managed> Drop for Owned<M> {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours, and this is its last use.
        unsafe { self.0.as_ref().deleter().inspect(|delete| delete(self.0.as_ptr())) };
    }
}

/// The struct comes first, so that its deleter can find the rest.
#[repr(C)]
struct Exported<M> {
    managed: M,
    length_and_stride: Vec<i64>,
    owner: Box<dyn Send>,
}

/// A capsule of a dense tensor of one dimension, whose memory `owner` keeps.
pub fn capsule<'py, M: Managed>(
    py: Python<'py>,
    tensor: Tensor,
    len: usize,
    owner: Box<dyn Send>,
) -> PyResult<Bound<'py, PyCapsule>> {
    unsafe extern "C" fn delete<M>(managed: *mut M) {
        // SAFETY: it is the start of the box below, and is deleted once.
        drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
    }
    unsafe extern "C" fn delete_unless_taken<M: Managed>(capsule: *mut ffi::PyObject) {
        let name = M::NAMES[0].as_ptr();
        // SAFETY: under its first name, the capsule still owns the tensor.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, name) == 1 {
                delete::<M>(ffi::PyCapsule_GetPointer(capsule, name).cast());
            }
        }
    }
    let length_and_stride = vec![len as i64, 1];
    let [shape, strides] = [0, 1].map(|index| length_and_stride.as_ptr().wrapping_add(index));
    let managed = M::new(Tensor { shape, strides, ..tensor }, Some(delete::<M>));
    let exported =
        NonNull::from(Box::leak(Box::new(Exported { managed, length_and_stride, owner })));
    let destructor: ffi::PyCapsule_Destructor = delete_unless_taken::<M>;
    // SAFETY: the destructor is the one for this pointer and name.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(
            py,
            exported.cast(),
            M::NAMES[0],
            Some(destructor),
        )
    }
}
