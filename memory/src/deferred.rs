//! A stream for simulations, whose work on host memory is done only when someone waits for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::cuda::{CudaEvent, CudaStream};
use crate::stream::{Marker, Queue};
use crate::{Event, Result, Stream};

#[derive(Debug)]
enum Work {
    Copy { to: usize, from: usize, bytes: usize },
    Fill { to: usize, value: u8, bytes: usize },
    Wait(Event),
}

#[derive(Debug, Default)]
struct Backlog {
    work: VecDeque<Work>,
    done: usize,
}

/// A place in a backlog. As a queue, it is the end of it.
#[derive(Debug)]
struct Point {
    backlog: Arc<Mutex<Backlog>>,
    position: usize,
    id: u64,
}

/// A stream of the CPU that is always as late as it may be, so a missing wait gives wrong bytes.
pub fn deferred_stream() -> Stream {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 63);
    let id = NEXT_ID.fetch_add(1, Relaxed);
    Stream::from_queue(Arc::new(Point { backlog: Arc::default(), position: usize::MAX, id }))
}

impl Point {
    fn push(&self, work: Work) -> Result<()> {
        self.backlog.lock().work.push_back(work);
        Ok(())
    }
}

impl Marker for Point {
    fn is_complete(&self) -> Result<bool> {
        Ok(self.backlog.lock().done >= self.position)
    }

    fn synchronize(&self) -> Result<()> {
        let backlog = &mut *self.backlog.lock();
        while backlog.done < self.position
            && let Some(work) = backlog.work.pop_front()
        {
            match work {
                // SAFETY: whoever enqueued it keeps the memory until it is done.
                Work::Copy { to, from, bytes } => unsafe { Stream::host().copy(to, from, bytes)? },
                // SAFETY: as above.
                Work::Fill { to, value, bytes } => unsafe {
                    Stream::host().fill(to, value, bytes)?
                },
                Work::Wait(event) => event.synchronize()?,
            }
            backlog.done += 1;
        }
        Ok(())
    }

    fn as_cuda(&self) -> Option<&CudaEvent> {
        None
    }
}

impl Queue for Point {
    fn id(&self) -> u64 {
        self.id
    }

    fn is_borrowed(&self) -> bool {
        false
    }

    fn record(&self) -> Result<Event> {
        let backlog = self.backlog.lock();
        let position = backlog.done + backlog.work.len();
        Ok(Event::from_marker(Arc::new(Point {
            backlog: self.backlog.clone(),
            position,
            id: self.id,
        })))
    }

    fn wait(&self, event: &Event) -> Result<()> {
        self.push(Work::Wait(event.clone()))
    }

    fn synchronize(&self) -> Result<()> {
        Marker::synchronize(self)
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
