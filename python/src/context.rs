//! A context and its statistics.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gpushuffle::Device;
use gpushuffle::memory::resource::{self, Counters};
use gpushuffle::memory::{Allocator, Size, Tier, cuda};
use pyo3::prelude::*;

use crate::calls::{USES_GPU, detached};
use crate::error::{Error, Result, choose};
use crate::process_local::ProcessLocal;
use crate::rmm::RmmResource;

#[pyclass(frozen)]
pub struct Context(pub ProcessLocal<gpushuffle::Context>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    gpu: Option<usize>,
    allocator: String,
    device_limit: String,
    host_limit: String,
    disk_limit: String,
    pool_size: String,
    pinned_pool_size: String,
    spill_dir: Option<PathBuf>,
    threads: Option<usize>,
    shared_by: (usize, usize),
    rmm_adapter: Option<Py<PyAny>>,
}

type Statistics = BTreeMap<&'static str, Option<i64>>;

#[pymethods]
impl Context {
    #[new]
    fn new(py: Python<'_>, options: Options) -> Result<Self> {
        use Allocator::*;
        let allocators = [("pool", Pool), ("cuda", Cuda), ("async", Async), ("managed", Managed)];
        let size = |text: &str| text.parse::<Size>().map_err(Error::from);
        detached(py, || {
            let device = options.gpu.map_or(Ok(Device::cpu()), Device::cuda)?;
            USES_GPU.fetch_or(!device.is_cpu(), Relaxed);
            let mut builder = gpushuffle::Context::builder(device.clone())
                .allocator(choose("allocator", &options.allocator, &allocators)?)
                .device_limit(size(&options.device_limit)?)
                .host_limit(size(&options.host_limit)?)
                .disk_limit(size(&options.disk_limit)?)
                .pool_size(size(&options.pool_size)?)
                .pinned_pool_size(size(&options.pinned_pool_size)?)
                .shared_by(options.shared_by.0, options.shared_by.1);
            if let Some(directory) = options.spill_dir {
                builder = builder.spill_dir(directory);
            }
            if let Some(adapter) = options.rmm_adapter {
                builder = builder.device_resource(Arc::new(RmmResource::new(&device, adapter)?));
            }
            if let Some(threads) = options.threads {
                builder = builder.threads(threads);
            }
            Ok(Context(builder.build()?.into()))
        })
    }

    #[getter]
    fn gpu(&self) -> Option<usize> {
        gpu_of(&self.0)
    }

    #[getter]
    fn stream(&self) -> Option<usize> {
        self.0.stream().cuda_handle().map(|handle| handle as usize)
    }

    fn usage(&self, tier: &str) -> Result<Statistics> {
        let usage = self.0.usage(tier_of(tier)?);
        let sizes = [
            ("limit", usage.limit),
            ("held_bytes", Some(usage.held_bytes)),
            ("peak_held_bytes", Some(usage.peak_held_bytes)),
            ("spilled_bytes", Some(usage.spilled_bytes)),
        ];
        let signed = |bytes: usize| bytes.try_into().unwrap_or(i64::MAX);
        let mut statistics = statistics_of(usage.counters);
        statistics.extend(sizes.map(|(name, bytes)| (name, bytes.map(signed))));
        Ok(statistics)
    }

    fn scope(&self, tier: &str) -> Result<Scope> {
        Ok(Scope(self.0.scope(tier_of(tier)?)))
    }

    fn release_unused(&self, py: Python<'_>) {
        py.detach(|| self.0.release_unused());
    }

    fn synchronize_stream(&self, py: Python<'_>) -> Result<()> {
        detached(py, || Ok(self.0.stream().synchronize()?))
    }

    fn synchronize(&self, py: Python<'_>) -> Result<()> {
        detached(py, || Ok(self.0.device().synchronize()?))
    }
}

#[pyclass(frozen)]
pub struct Scope(resource::Scope);

#[pymethods]
impl Scope {
    fn counters(&self) -> Statistics {
        statistics_of(self.0.counters())
    }
}

#[pyfunction]
pub fn gpu_count(py: Python<'_>) -> usize {
    py.detach(|| cuda::gpus().map_or(0, |gpus| gpus.len()))
}

#[pyfunction]
pub fn gpu_uuids(py: Python<'_>) -> Vec<u128> {
    let gpus = py.detach(|| cuda::gpus().unwrap_or_default());
    gpus.iter().map(|gpu| u128::from_be_bytes(gpu.uuid)).collect()
}

pub fn gpu_of(context: &gpushuffle::Context) -> Option<usize> {
    context.device().gpu_info().map(|gpu| gpu.ordinal)
}

fn tier_of(name: &str) -> Result<Tier> {
    choose("tier", name, &[("device", Tier::Device), ("host", Tier::Host), ("disk", Tier::Disk)])
}

fn statistics_of(counters: Counters) -> Statistics {
    let statistics = [
        ("current_bytes", counters.current_bytes),
        ("peak_bytes", counters.peak_bytes),
        ("total_bytes", counters.total_bytes),
        ("current_count", counters.current_count),
        ("peak_count", counters.peak_count),
        ("total_count", counters.total_count),
    ];
    statistics.map(|(name, number)| (name, Some(number))).into()
}
