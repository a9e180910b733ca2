//! The tests that every transport must pass. Each is written for one rank, since NCCL's ranks must
//! be separate processes.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use gpushuffle_memory::{Buffer, Context, Device};
use gpushuffle_testing::{devices, gpu};

use super::Direction::{self, Receive, Send};
use super::in_process::InProcess;
use super::nccl::{self, NcclTransport};
use super::tcp::Tcp;
use super::{Transport, TransportCall};
use crate::{Error, Rank};

const RANKS: usize = 3;
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// How long a test waits to see that something does not happen.
const SETTLE_TIME: Duration = Duration::from_millis(100);
/// More than sockets or NCCL can buffer.
const LARGE: usize = (48 << 20) + 1;
/// Bytes on either side of each range, which keep it aligned for NCCL.
const MARGIN: usize = 16;
const UNTOUCHED: u8 = 0xaa;
const REUSED: u8 = 0xee;

/// Each list runs on a new transport, and ends by dropping it.
const CASES: [&[fn(&mut TestRank)]; 2] = [
    &[
        transfers_of_a_pair_keep_their_order,
        groups_of_the_two_ends_need_not_be_the_same,
        every_pair_sends_both_ways_in_one_group,
        a_ring_of_large_transfers_completes,
        odd_sizes_arrive_whole,
        a_group_waits_for_its_peer,
        a_drop_before_the_peers_post_leaves_the_memory_alone,
    ],
    &[a_drop_in_mid_transfer_leaves_the_memory_alone],
];

/// The direction, the peer, the length, and the seed of the bytes.
type CallPlan = (Direction, usize, usize, usize);

fn transfers_of_a_pair_keep_their_order(own: &mut TestRank) {
    let (next, previous) = own.neighbours();
    let both = |seed| [(Send, next, 1000, seed), (Receive, previous, 1000, seed)];
    for group in 0..3 {
        own.transfer(&Vec::from_iter((16 * group..16 * (group + 1)).flat_map(both)));
    }
}

fn groups_of_the_two_ends_need_not_be_the_same(own: &mut TestRank) {
    match own.rank {
        0 => (0..3).for_each(|seed| own.transfer(&[(Send, 1, 64, seed)])),
        1 => own.transfer(&[0, 1, 2].map(|seed| (Receive, 0, 64, seed))),
        _ => {}
    }
}

fn every_pair_sends_both_ways_in_one_group(own: &mut TestRank) {
    let (rank, len) = (own.rank, 9 << 20);
    let both =
        |peer| [(Receive, peer, len, peer * RANKS + rank), (Send, peer, len, rank * RANKS + peer)];
    own.transfer(&Vec::from_iter((0..RANKS).filter(|&peer| peer != rank).flat_map(both)));
}

fn a_ring_of_large_transfers_completes(own: &mut TestRank) {
    let (next, previous) = own.neighbours();
    own.transfer(&[(Send, next, LARGE, own.rank), (Receive, previous, LARGE, previous)]);
}

fn odd_sizes_arrive_whole(own: &mut TestRank) {
    let (next, previous) = own.neighbours();
    let lens = [1, 3, 15, 17, 4095, 65_537, (4 << 20) - 1, 4 << 20, (4 << 20) + 1];
    let both = |len| [(Send, previous, len, len), (Receive, next, len, len)];
    own.transfer(lens.map(both).as_flattened());
}

fn a_group_waits_for_its_peer(own: &mut TestRank) {
    let group: &[CallPlan] = match own.rank {
        0 => &[(Send, 1, 1, 1), (Receive, 2, LARGE, 2)],
        1 => &[(Receive, 0, 1, 1)],
        _ => &[(Send, 0, LARGE, 2)],
    };
    let calls = own.prepare(group);
    if own.rank == 0 {
        own.barrier();
        own.post(calls);
    } else {
        own.post(calls);
        let until = Instant::now() + SETTLE_TIME;
        wait_for("the settle time to end", || {
            assert!(!own.poll(), "the group is complete before the peer has posted");
            Instant::now() > until
        });
        own.barrier();
    }
    own.complete(group);
}

fn a_drop_before_the_peers_post_leaves_the_memory_alone(own: &mut TestRank) {
    let calls = own.prepare(match own.rank {
        0 => &[(Receive, 1, LARGE, 1), (Send, 2, LARGE, 2)],
        1 => &[(Send, 0, LARGE, 1)],
        _ => &[(Receive, 0, LARGE, 2)],
    });
    if own.rank == 0 {
        own.post(calls);
        own.poll_for(SETTLE_TIME);
        own.abort_and_reuse();
        own.barrier();
        own.barrier();
        return own.assert_still_reused();
    }
    own.barrier();
    // SAFETY: `prepare` has waited for the buffers, and `abort` keeps them until after the drop.
    if unsafe { own.transport().post(calls) }.is_ok() {
        own.poll_for(SETTLE_TIME);
    }
    own.abort();
    own.barrier();
    let bytes = own.buffers[0].to_vec().unwrap();
    assert!(bytes.chunks(1024).all(|chunk| chunk != [REUSED; 1024]), "it read after the drop");
}

fn a_drop_in_mid_transfer_leaves_the_memory_alone(own: &mut TestRank) {
    let (next, previous) = own.neighbours();
    let calls = own.prepare(&[(Send, next, LARGE, 0), (Receive, previous, LARGE, 0)]);
    own.barrier();
    // SAFETY: `prepare` has waited for the buffers, and `abort` keeps them until after the drop.
    if unsafe { own.transport().post(calls) }.is_ok() {
        own.poll_for([Duration::from_millis(2), SETTLE_TIME, SETTLE_TIME][own.rank]);
    }
    own.abort_and_reuse();
    own.barrier();
    own.assert_still_reused();
}

/// The transport drops before the buffers, also after a panic.
struct TestRank {
    transport: Option<Box<dyn Transport>>,
    buffers: Vec<Buffer>,
    context: Context,
    rank: usize,
    /// Barriers use files in this directory, so that they need no transport.
    directory: PathBuf,
    barriers: usize,
}

impl TestRank {
    fn run_suite(
        context: &Context,
        rank: usize,
        directory: &Path,
        mut connect: impl FnMut(usize) -> Box<dyn Transport>,
    ) {
        let (context, directory) = (context.clone(), directory.to_owned());
        let mut own = TestRank {
            transport: None,
            buffers: Vec::new(),
            context,
            rank,
            directory,
            barriers: 0,
        };
        for (index, cases) in CASES.into_iter().enumerate() {
            own.transport = Some(connect(index));
            for case in cases {
                own.barrier();
                case(&mut own);
            }
        }
    }

    fn neighbours(&self) -> (usize, usize) {
        ((self.rank + 1) % RANKS, (self.rank + RANKS - 1) % RANKS)
    }

    fn barrier(&mut self) {
        self.barriers += 1;
        let mark = |rank| self.directory.join(format!("barrier-{}-{rank}", self.barriers));
        fs::write(mark(self.rank), []).unwrap();
        wait_for(&format!("barrier {}", self.barriers), || {
            assert!(!self.directory.join("failed").exists(), "another rank has failed");
            (0..RANKS).all(|rank| mark(rank).exists())
        });
    }

    fn transfer(&mut self, group: &[CallPlan]) {
        let calls = self.prepare(group);
        self.post(calls);
        self.complete(group);
    }

    /// Replaces the buffers, so no group may be under way.
    fn prepare(&mut self, group: &[CallPlan]) -> Vec<TransportCall> {
        self.buffers.clear();
        let mut calls = Vec::new();
        for &(direction, peer, len, seed) in group {
            let mut buffer = self.context.allocate(len + 2 * MARGIN).unwrap();
            match direction {
                Send => buffer.write(0, &within_margins(len, seed)).unwrap(),
                Receive => buffer.fill(UNTOUCHED).unwrap(),
            }
            let (peer, address) = (Rank(peer as u32), buffer.address() + MARGIN);
            calls.push(TransportCall { direction, peer, address, len });
            self.buffers.push(buffer);
        }
        self.context.stream().synchronize().unwrap();
        calls
    }

    fn transport(&mut self) -> &mut dyn Transport {
        self.transport.as_deref_mut().unwrap()
    }

    fn post(&mut self, calls: Vec<TransportCall>) {
        // SAFETY: the buffers have no work pending, and stay until the group or the transport ends.
        unsafe { self.transport().post(calls) }.unwrap();
    }

    fn poll(&mut self) -> bool {
        self.transport().poll().unwrap()
    }

    /// Ends early if the group completes or fails.
    fn poll_for(&mut self, time: Duration) {
        let until = Instant::now() + time;
        wait_for("the time to pass", || {
            !matches!(self.transport().poll(), Ok(false)) || Instant::now() > until
        });
    }

    fn complete(&mut self, group: &[CallPlan]) {
        wait_for(&format!("{group:?}"), || self.poll());
        for (buffer, transfer @ &(.., len, seed)) in self.buffers.iter().zip(group) {
            let is_right = buffer.to_vec().unwrap() == within_margins(len, seed);
            assert!(is_right, "rank {} has wrong bytes after {transfer:?}", self.rank);
        }
    }

    /// On a thread of its own, so that a drop that hangs fails the test.
    fn abort(&mut self) {
        let (transport, buffers) = (self.transport.take(), std::mem::take(&mut self.buffers));
        let dropping = thread::spawn(move || {
            drop(transport);
            buffers
        });
        wait_for("the drop", || dropping.is_finished());
        self.buffers = dropping.join().unwrap();
    }

    fn abort_and_reuse(&mut self) {
        self.abort();
        self.buffers.iter_mut().for_each(|buffer| buffer.fill(REUSED).unwrap());
        self.context.stream().synchronize().unwrap();
    }

    fn assert_still_reused(&self) {
        for buffer in &self.buffers {
            let is_intact = buffer.to_vec().unwrap() == vec![REUSED; buffer.len()];
            assert!(is_intact, "rank {}'s memory was written after the drop", self.rank);
        }
    }
}

impl Drop for TestRank {
    fn drop(&mut self) {
        if thread::panicking() {
            _ = fs::write(self.directory.join("failed"), []);
        }
    }
}

fn within_margins(len: usize, seed: usize) -> Vec<u8> {
    // A prime period, so that a piece in the wrong place shows.
    let mut period = vec![0; len.min(10_007)];
    fastrand::Rng::with_seed(seed as u64).fill(&mut period);
    let bytes = period.repeat(len.div_ceil(period.len()));
    [&[UNTOUCHED; MARGIN], &bytes[..len], &[UNTOUCHED; MARGIN]].concat()
}

fn wait_for(what: &str, mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIME_LIMIT;
    while !has_happened() {
        assert!(Instant::now() < deadline, "waited too long for {what}");
        thread::sleep(Duration::from_micros(200));
    }
}

fn context_on(device: &Device) -> Context {
    Context::builder(device.clone()).threads(1).build().unwrap()
}

fn run_on_threads<T: Transport + 'static>(connect: impl Fn(&[Context]) -> Vec<T>) {
    for device in devices() {
        let directory = tempfile::tempdir().unwrap();
        let contexts = [(); RANKS].map(|()| context_on(&device));
        let mut transports = CASES.map(|_| connect(&contexts).into_iter());
        thread::scope(|scope| {
            for (rank, context) in contexts.iter().enumerate() {
                let (mut transport, directory) =
                    (transports.each_mut().map(Iterator::next), directory.path());
                let connect = move |index: usize| Box::new(transport[index].take().unwrap()) as _;
                scope.spawn(move || TestRank::run_suite(context, rank, directory, connect));
            }
        });
    }
}

#[test]
fn in_process_conforms() {
    run_on_threads(|contexts| InProcess::connect(contexts.iter().map(Context::device)).unwrap());
}

#[test]
fn tcp_conforms() {
    run_on_threads(|contexts| {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let mut sockets = [(); RANKS].map(|()| [(); RANKS].map(|()| None));
        for (low, high) in (0..RANKS).flat_map(|high| (0..high).map(move |low| (low, high))) {
            sockets[high][low] = Some(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
            sockets[low][high] = Some(listener.accept().unwrap().0);
        }
        let ranks = Rank::all(RANKS).zip(contexts).zip(sockets);
        ranks.map(|((rank, context), own)| Tcp::new(context, rank, own.into()).unwrap()).collect()
    });
}

const RANK_VARIABLE: &str = "GPUSHUFFLE_CONFORMANCE_RANK";
const DIRECTORY_VARIABLE: &str = "GPUSHUFFLE_CONFORMANCE_DIRECTORY";

/// Runs itself again for each rank.
#[test]
fn nccl_conforms() {
    let Some(device) = gpu() else { return };
    if let (Ok(rank), Some(directory)) = (env::var(RANK_VARIABLE), env::var_os(DIRECTORY_VARIABLE))
    {
        return run_nccl_rank(&context_on(&device), rank.parse().unwrap(), directory.as_ref());
    }
    if let Err(error) = nccl::nccl_info() {
        assert!(env::var_os("GPUSHUFFLE_REQUIRE_GPU").is_none_or(|value| value != "1"), "{error}");
        return eprintln!("skipped, because {error}");
    }
    let directory = tempfile::tempdir().unwrap();
    let start = |rank: usize| {
        let child = Command::new(env::current_exe().unwrap())
            .args(["transport::conformance::nccl_conforms", "--exact", "--nocapture"])
            .env(RANK_VARIABLE, rank.to_string())
            .env(DIRECTORY_VARIABLE, directory.path())
            // NCCL lets ranks share a GPU only if it takes them for different hosts.
            .env("NCCL_HOSTID", format!("conformance-{rank}"))
            .envs([("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_NET", "Socket")])
            .envs([("NCCL_IB_DISABLE", "1"), ("NCCL_RAS_ENABLE", "0")])
            .spawn();
        KilledOnDrop(child.unwrap())
    };
    for (rank, mut child) in Vec::from_iter((0..RANKS).map(start)).into_iter().enumerate() {
        // Longer than a rank's own time limit, so that it can say what it waited for.
        let deadline = Instant::now() + 2 * TIME_LIMIT;
        while child.0.try_wait().unwrap().is_none() {
            assert!(Instant::now() < deadline, "rank {rank} has not ended");
            thread::sleep(SETTLE_TIME);
        }
        assert!(child.0.wait().unwrap().success(), "rank {rank} has failed");
        assert!(
            directory.path().join(format!("passed-{rank}")).exists(),
            "rank {rank} ran nothing"
        );
    }
}

fn run_nccl_rank(context: &Context, rank: usize, directory: &Path) {
    TestRank::run_suite(context, rank, directory, |index| {
        let (path, draft) = (directory.join(format!("id-{index}")), directory.join("draft"));
        if rank == 0 {
            fs::write(&draft, nccl::new_id().unwrap()).unwrap();
            fs::rename(&draft, &path).unwrap();
        }
        wait_for("NCCL's id", || path.exists());
        let (id, deadline) = (fs::read(path).unwrap(), Instant::now() + TIME_LIMIT);
        let may_wait = || (Instant::now() < deadline).then_some(()).ok_or(Error::join("too late"));
        Box::new(NcclTransport::connect(context, &id, Rank(rank as u32), RANKS, &may_wait).unwrap())
    });
    fs::write(directory.join(format!("passed-{rank}")), []).unwrap();
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
