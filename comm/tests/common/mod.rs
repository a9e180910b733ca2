//! Runs jobs whose ranks are threads, with a time limit so that none can hang a test.
#![allow(dead_code, reason = "each test program uses a part")]

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use gpushuffle_comm::{Communicator, CommunicatorOptions, Rank, TransportKind};
use gpushuffle_memory::{Context, ContextBuilder, Device};

pub const TIME_LIMIT: Duration = Duration::from_secs(60);

pub fn cpu() -> Context {
    Context::builder(Device::cpu()).threads(1).build().unwrap()
}

pub fn wait_for(what: &str, mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIME_LIMIT;
    while !has_happened() {
        assert!(Instant::now() < deadline, "waited too long for {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

pub fn outcome<T>(thread: JoinHandle<T>) -> T {
    wait_for("a rank", || thread.is_finished());
    thread.join().unwrap()
}

pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// Runs `work` as each rank of a job, on every device, over TCP and in process.
pub fn on_every_job(size: usize, work: fn(Communicator)) {
    on_every_job_with(size, |builder| builder, work);
}

pub fn on_every_job_with(
    size: usize,
    configure: fn(ContextBuilder) -> ContextBuilder,
    work: fn(Communicator),
) {
    for device in gpushuffle_testing::devices() {
        for connect in
            [over_tcp, |contexts: &[Context]| Communicator::in_process(contexts).unwrap()]
        {
            let context =
                |_| configure(Context::builder(device.clone()).threads(1)).build().unwrap();
            let ranks = connect(&Vec::from_iter((0..size).map(context)));
            println!("{:?} on {device:?}", ranks[0]);
            let threads = ranks.into_iter().map(|rank| thread::spawn(move || work(rank)));
            Vec::from_iter(threads).into_iter().for_each(outcome);
        }
    }
}

fn over_tcp(contexts: &[Context]) -> Vec<Communicator> {
    let root =
        CommunicatorOptions::new().transport(TransportKind::Tcp).listen(contexts.len()).unwrap();
    let members = Vec::from_iter((1..contexts.len()).map(|rank| {
        let (context, address) = (contexts[rank].clone(), root.address().clone());
        let options = CommunicatorOptions::new().rank(Rank(rank as u32));
        thread::spawn(move || options.join(&context, &address).unwrap())
    }));
    let root = root.accept(&contexts[0]).unwrap();
    [root].into_iter().chain(members.into_iter().map(outcome)).collect()
}
