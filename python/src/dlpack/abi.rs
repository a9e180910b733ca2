//! DLPack's structs, and the transfer of their ownership through capsules.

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

/// `DLTensor`, with the fields of its `DLDevice` and `DLDataType` inlined.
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
    /// A capsule's name before and after a consumer takes ownership of the tensor.
    const NAMES: [&'static CStr; 2];

    fn new(tensor: Tensor, deleter: Deleter<Self>) -> Self;
    /// `None` if the struct is of another major version of DLPack.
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
        // Only host tensors are marked read-only, because GPU libraries have no read-only arrays.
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

/// Owns an imported tensor, and calls its deleter when dropped.
pub struct Owned<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets any thread call the deleter, and nothing changes the struct.
unsafe impl<M: Managed> Send for Owned<M> {}
// SAFETY: a shared `Owned` has no methods, so it gives no access to the tensor.
unsafe impl<M: Managed> Sync for Owned<M> {}

impl<M: Managed> Owned<M> {
    /// Takes ownership of the capsule's tensor, if it is an `M`.
    pub fn take(capsule: &Bound<'_, PyCapsule>) -> Option<(Tensor, Self)> {
        let managed = capsule.pointer_checked(Some(M::NAMES[0])).ok()?.cast::<M>();
        // SAFETY: by DLPack a capsule of this name holds an `M` that no one has taken. The capsule
        // keeps the pointer to its new name, which is static.
        unsafe {
            let tensor = managed.as_ref().tensor()?;
            ffi::PyCapsule_SetName(capsule.as_ptr(), M::NAMES[1].as_ptr());
            Some((tensor, Owned(managed)))
        }
    }
}

impl<M: Managed> Drop for Owned<M> {
    fn drop(&mut self) {
        // SAFETY: `take` made this the tensor's only owner, so it is live and is deleted only here.
        unsafe { self.0.as_ref().deleter().inspect(|delete| delete(self.0.as_ptr())) };
    }
}

/// An exported tensor. `managed` comes first, so that the deleter can cast its pointer to this.
#[repr(C)]
struct Exported<M> {
    managed: M,
    length_and_stride: Vec<i64>,
    owner: Box<dyn Send>,
}

/// Makes a capsule of a contiguous tensor of one dimension. `owner` keeps its memory alive.
pub fn capsule<'py, M: Managed>(
    py: Python<'py>,
    tensor: Tensor,
    len: usize,
    owner: Box<dyn Send>,
) -> PyResult<Bound<'py, PyCapsule>> {
    unsafe extern "C" fn delete<M>(managed: *mut M) {
        // SAFETY: `managed` is the first field of the `repr(C)` box that `capsule` leaks, and
        // DLPack calls a deleter once.
        drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
    }
    unsafe extern "C" fn delete_unless_taken<M: Managed>(capsule: *mut ffi::PyObject) {
        let name = M::NAMES[0].as_ptr();
        // SAFETY: Python passes the capsule that it is destroying. A consumer renames it when it
        // takes the tensor, so under the first name the capsule still owns the box.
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
    // SAFETY: `exported` stays valid until it is deleted, and the destructor expects this pointer
    // and this name. It may run on any thread, since `owner` is `Send`.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(
            py,
            exported.cast(),
            M::NAMES[0],
            Some(destructor),
        )
    }
}
