//! Joins a job, and runs its collectives. Ctrl-C during a collective makes the rank leave the job.

use std::path::PathBuf;
use std::sync::Arc;

use gpushuffle::comm::{self, Launch, RootAddress, TransportKind};
use gpushuffle::{Device, Rank};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::calls::{abandonable, cancellable, detached, duration};
use crate::context::Context;
use crate::error::{Error, Result, choose};
use crate::process_local::ProcessLocal;

#[pyclass(frozen)]
pub struct CommunicatorOptions(comm::CommunicatorOptions);

#[pymethods]
impl CommunicatorOptions {
    #[new]
    fn new(
        rank: Option<u32>,
        interface: Option<String>,
        transport: &str,
        timeout: f64,
        join_timeout: f64,
    ) -> Result<Self> {
        let mut options = comm::CommunicatorOptions::new()
            .timeout(duration(Some(timeout))?)
            .join_timeout(duration(Some(join_timeout))?);
        options = rank.map(Rank).into_iter().fold(options, comm::CommunicatorOptions::rank);
        options = interface.into_iter().fold(options, comm::CommunicatorOptions::interface);
        let (nccl, tcp) = (Some(TransportKind::Nccl), Some(TransportKind::Tcp));
        let kind = choose("transport", transport, &[("auto", None), ("nccl", nccl), ("tcp", tcp)])?;
        options = kind.into_iter().fold(options, comm::CommunicatorOptions::transport);
        Ok(CommunicatorOptions(options))
    }

    fn listen(&self, size: usize) -> Result<Root> {
        let root = self.0.listen(size)?;
        Ok(Root { address: root.address().to_bytes(), listener: Mutex::new(Some(root)) })
    }

    fn join(&self, py: Python<'_>, context: &Context, address: &[u8]) -> Result<Communicator> {
        let (options, context) = (self.0.clone(), context.0.clone());
        let address = RootAddress::from_bytes(address)?;
        abandonable(py, move || Ok(Communicator(options.join(&context, &address)?.into())))
    }

    fn rendezvous(
        &self,
        py: Python<'_>,
        gpu: Option<usize>,
        rendezvous: Option<PathBuf>,
    ) -> Result<Rendezvous> {
        let (options, launch) = (self.0.clone(), launch()?);
        let file = rendezvous.or(launch.rendezvous.clone());
        let file = file.ok_or_else(|| Error::invalid("this launcher needs a rendezvous file"))?;
        abandonable(py, move || {
            let device = gpu.map_or(Ok(Device::cpu()), Device::cuda)?;
            Ok(Rendezvous(Arc::new(options.rendezvous(&device, &launch, file)?)))
        })
    }

    /// This process's number among the ranks of its host.
    #[staticmethod]
    fn local_rank() -> Result<usize> {
        launch().map(|launch| launch.local_rank)
    }
}

#[pyclass(frozen)]
pub struct Rendezvous(Arc<comm::Rendezvous>);

#[pymethods]
impl Rendezvous {
    #[getter]
    fn shared_by(&self) -> (usize, usize) {
        (self.0.ranks_on_device(), self.0.ranks_on_host())
    }

    #[getter]
    fn is_any_gpu_shared(&self) -> bool {
        self.0.is_any_gpu_shared()
    }

    fn join(&self, py: Python<'_>, context: &Context) -> Result<Communicator> {
        let (ranks, context) = (self.0.clone(), context.0.clone());
        abandonable(py, move || Ok(Communicator(ranks.join(&context)?.into())))
    }
}

#[pyfunction]
pub fn nccl_variables(
    process_name: &str,
    shares_gpu: bool,
    on_loopback: bool,
) -> Vec<(&'static str, String)> {
    gpushuffle_cli::internal::nccl_variables(process_name, shares_gpu, on_loopback, None)
}

fn launch() -> Result<Launch> {
    Launch::from_env()?.ok_or_else(|| Error::invalid("no launcher started this process"))
}

#[pyclass(frozen)]
pub struct Root {
    #[pyo3(get)]
    address: Vec<u8>,
    listener: Mutex<Option<comm::Root>>,
}

#[pymethods]
impl Root {
    fn accept(&self, py: Python<'_>, context: &Context) -> Result<Communicator> {
        let (root, context) = (self.listener.lock().take(), context.0.clone());
        let root = root.ok_or_else(|| Error::invalid("a root accepts its ranks only once"))?;
        abandonable(py, move || Ok(Communicator(root.accept(&context)?.into())))
    }
}

#[pyclass(frozen)]
pub struct Communicator(pub ProcessLocal<gpushuffle::Communicator>);

#[pymethods]
impl Communicator {
    #[staticmethod]
    fn in_process(py: Python<'_>, contexts: Vec<Py<Context>>) -> Result<Vec<Self>> {
        let contexts = Vec::from_iter(contexts.iter().map(|context| context.get().0.clone()));
        let ranks = detached(py, || Ok(gpushuffle::Communicator::in_process(&contexts)?))?;
        Ok(ranks.into_iter().map(|rank| Communicator(rank.into())).collect())
    }

    #[getter]
    fn rank(&self) -> u32 {
        self.0.rank().0
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    #[getter]
    fn transport(&self) -> &'static str {
        match self.0.transport() {
            TransportKind::Nccl => "nccl",
            TransportKind::Tcp => "tcp",
            _ => "in_process",
        }
    }

    #[getter]
    fn why_not_nccl(&self) -> Option<&str> {
        self.0.why_not_nccl()
    }

    fn traffic(&self) -> Vec<(u32, u64, u64)> {
        self.0.traffic().iter().map(|to| (to.peer.0, to.bytes_sent, to.bytes_received)).collect()
    }

    fn check(&self) -> Result<()> {
        Ok(self.0.check()?)
    }

    fn leave(&self) {
        self.0.leave();
    }

    fn barrier(&self, py: Python<'_>) -> Result<()> {
        cancellable(py, || self.leave(), || Ok(self.0.barrier()?))
    }

    fn broadcast(&self, py: Python<'_>, root: u32, bytes: &[u8]) -> Result<Vec<u8>> {
        cancellable(py, || self.leave(), || Ok(self.0.broadcast(Rank(root), bytes)?))
    }

    fn all_gather(&self, py: Python<'_>, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        cancellable(py, || self.leave(), || Ok(self.0.all_gather(bytes)?))
    }
}

/// Where an operator runs.
#[derive(FromPyObject)]
pub enum ExecutionTarget {
    /// On one device.
    Local(Py<Context>),
    /// Across a communicator's ranks, with the id that matches the operation on each.
    Across(Py<Communicator>, u64),
}
