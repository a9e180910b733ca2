//! A rank's memory and disk, which know what is live and what the transport is using.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use gpushuffle_memory::internal::deferred_stream;
use gpushuffle_memory::resource::{MemoryKind, MemoryResource};
use gpushuffle_memory::{ALIGNMENT, Context, Device, Result, SpillStorage, Stream};
use gpushuffle_testing::faults::{Faults, Faulty};
use parking_lot::Mutex;

use super::scenario::Limits;

pub(super) struct Hardware {
    pub(super) context: Context,
    pub(super) device: Arc<Memory>,
    pub(super) host: Arc<Memory>,
    pub(super) disk: Arc<Disk>,
    pub(super) allocation_faults: Arc<Faults>,
    /// The context's own staging ring.
    pub(super) idle_host_bytes: usize,
}

/// Hardware from earlier runs, since making a context costs more than a run.
#[derive(Default)]
pub(super) struct HardwarePool(BTreeMap<Limits, Vec<Hardware>>);

impl HardwarePool {
    pub(super) fn take(&mut self, limits: Limits) -> Hardware {
        self.0.get_mut(&limits).and_then(Vec::pop).unwrap_or_else(|| Hardware::new(limits))
    }

    pub(super) fn put_back(&mut self, limits: Limits, hardware: Hardware) {
        hardware.allocation_faults.heal();
        hardware.disk.0.lock().failures_left = 0;
        hardware.context.stream().synchronize().unwrap();
        self.0.entry(limits).or_default().push(hardware);
    }
}

impl Hardware {
    fn new(limits: Limits) -> Self {
        let (device, host) = (Arc::<Memory>::default(), Arc::<Memory>::default());
        let (disk, allocation_faults) = (Arc::<Disk>::default(), Arc::<Faults>::default());
        let context = Context::builder(Device::cpu())
            .threads(1)
            .spill_ahead(false)
            .stream(deferred_stream())
            .device_limit(limits.device)
            .host_limit(limits.host)
            .disk_limit(limits.disk)
            .device_resource(Arc::new(Faulty(device.clone(), allocation_faults.clone())))
            .host_resource(Arc::new(Faulty(host.clone(), allocation_faults.clone())))
            .spill_storage(disk.clone())
            .build()
            .unwrap();
        let idle_host_bytes = host.0.lock().live_bytes;
        Hardware { context, device, host, disk, allocation_faults, idle_host_bytes }
    }
}

#[derive(Default)]
pub(super) struct Memory(pub(super) Mutex<MemoryState>);

#[derive(Default)]
pub(super) struct MemoryState {
    allocations: BTreeMap<usize, Allocation>,
    pub(super) live_bytes: usize,
    /// While this is set, what is allocated is the caller's.
    pub(super) serves_caller: bool,
    pub(super) was_freed_while_posted: bool,
}

pub(super) struct Allocation {
    pub(super) len: usize,
    pub(super) is_callers: bool,
    pub(super) posts: usize,
}

impl MemoryState {
    pub(super) fn posted(&self) -> impl Iterator<Item = &Allocation> {
        self.allocations.values().filter(|allocation| allocation.posts > 0)
    }

    pub(super) fn containing(&mut self, address: usize, len: usize) -> Option<&mut Allocation> {
        let (start, allocation) = self.allocations.range_mut(..=address).next_back()?;
        (address.checked_add(len)? <= start + allocation.len).then_some(allocation)
    }
}

fn layout(len: usize) -> Layout {
    Layout::from_size_align(len.max(1), ALIGNMENT).unwrap().pad_to_align()
}

// SAFETY: allocations are aligned, padded and written, and are freed only after the stream's work.
unsafe impl MemoryResource for Memory {
    fn allocate(&self, len: usize, _: &Stream) -> Result<usize> {
        // SAFETY: `layout` never has size zero, and the write covers exactly the allocation.
        let address = unsafe {
            let start = System.alloc(layout(len));
            assert!(!start.is_null());
            start.write_bytes(0xAA, layout(len).size());
            start as usize
        };
        let state = &mut *self.0.lock();
        let allocation = Allocation { len, is_callers: state.serves_caller, posts: 0 };
        state.allocations.insert(address, allocation);
        state.live_bytes += len;
        Ok(address)
    }

    unsafe fn deallocate(&self, address: usize, len: usize, stream: &Stream) {
        stream.synchronize().unwrap();
        let state = &mut *self.0.lock();
        state.was_freed_while_posted |= state.allocations.remove(&address).unwrap().posts > 0;
        state.live_bytes -= len;
        // SAFETY: `address` came from `allocate` with this `len`, so with this layout, and the stream's
        // work on it has been waited for.
        unsafe { System.dealloc(address as *mut u8, layout(len)) }
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pageable
    }
}

#[derive(Default)]
pub(super) struct Disk(pub(super) Mutex<DiskState>);

#[derive(Default)]
pub(super) struct DiskState {
    pub(super) bytes: Vec<u8>,
    pub(super) failures_left: usize,
}

impl DiskState {
    fn access(&mut self, offset: u64, len: usize) -> io::Result<&mut [u8]> {
        if self.failures_left > 0 {
            self.failures_left -= 1;
            return Err(io::Error::other("the disk has failed"));
        }
        let end = offset as usize + len;
        self.bytes.resize(self.bytes.len().max(end), 0);
        Ok(&mut self.bytes[offset as usize..end])
    }
}

impl SpillStorage for Disk {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.lock().access(offset, bytes.len()).map(|place| place.copy_from_slice(bytes))
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.lock().access(offset, out.len()).map(|place| out.copy_from_slice(place))
    }
}
