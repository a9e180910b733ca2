//! A stream for simulations, whose work on host memory is done only when someone waits for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::cuda::{CudaEvent, CudaStream};
use crate::stream::{AsyncEvent, AsyncStream};
use crate::{Event, Result, Stream};

#[derive(Debug)]
enum Work {
    Copy { to: usize, from: usize, bytes: usize },
    Fill { to: usize, value: u8, bytes: usize },
    Wait(Event),
}

#[derive(Debug, Default)]
struct WorkQueue {
    work: VecDeque<Work>,
    done: usize,
}

/// An event, which completes once `position` items of the queue are done. It also serves as the
/// stream itself, with the position `usize::MAX`.
#[derive(Debug)]
struct QueuePosition {
    queue: Arc<Mutex<WorkQueue>>,
    position: usize,
    id: u64,
}

/// A CPU stream that delays all work until someone waits for it, so a missing wait gives wrong
/// bytes.
pub fn deferred_stream() -> Stream {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 63);
    let id = NEXT_ID.fetch_add(1, Relaxed);
    Stream::from_async(Arc::new(QueuePosition { queue: Arc::default(), position: usize::MAX, id }))
}

impl QueuePosition {
    fn push(&self, work: Work) -> Result<()> {
        self.queue.lock().work.push_back(work);
        Ok(())
    }
}

impl AsyncEvent for QueuePosition {
    fn is_complete(&self) -> Result<bool> {
        Ok(self.queue.lock().done >= self.position)
    }

    fn synchronize(&self) -> Result<()> {
        let queue = &mut *self.queue.lock();
        while queue.done < self.position
            && let Some(work) = queue.work.pop_front()
        {
            match work {
                // SAFETY: the caller of `Stream::copy` keeps both ranges allocated, separate and
                // free of other writers until the copy is done, which is now.
                Work::Copy { to, from, bytes } => unsafe { Stream::host().copy(to, from, bytes)? },
                // SAFETY: the caller of `Stream::fill` keeps the range allocated and otherwise
                // unused until the fill is done, which is now.
                Work::Fill { to, value, bytes } => unsafe {
                    Stream::host().fill(to, value, bytes)?
                },
                Work::Wait(event) => event.synchronize()?,
            }
            queue.done += 1;
        }
        Ok(())
    }

    fn as_cuda(&self) -> Option<&CudaEvent> {
        None
    }
}

impl AsyncStream for QueuePosition {
    fn id(&self) -> u64 {
        self.id
    }

    fn is_borrowed(&self) -> bool {
        false
    }

    fn record(&self) -> Result<Event> {
        let queue = self.queue.lock();
        let position = queue.done + queue.work.len();
        Ok(Event::from_async(Arc::new(QueuePosition {
            queue: self.queue.clone(),
            position,
            id: self.id,
        })))
    }

    fn wait(&self, event: &Event) -> Result<()> {
        self.push(Work::Wait(event.clone()))
    }

    fn synchronize(&self) -> Result<()> {
        AsyncEvent::synchronize(self)
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        self.push(Work::Copy { to, from, bytes })
    }

    unsafe fn fill(&self, to: usize, value: u8, bytes: usize) -> Result<()> {
        self.push(Work::Fill { to, value, bytes })
    }

    fn as_cuda(&self) -> Option<&CudaStream> {
        None
    }
}
