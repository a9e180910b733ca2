//! How ranks find the root, get their numbers, and are refused.

mod common;

use std::ffi::CString;
use std::fs;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use common::{TIME_LIMIT, cpu, outcome, pattern, wait_for};
use gpushuffle_comm::{
    Communicator, CommunicatorOptions, Error, Launch, Rank, Result, Root, RootAddress,
    TransportKind,
};

type Joining = JoinHandle<Result<Communicator>>;

const MAGIC: &[u8] = b"gpushufl";
/// After the magic, the token and the length of a frame.
const VERSION_OFFSET: usize = MAGIC.len() + 32 + 4;

fn any_rank() -> CommunicatorOptions {
    CommunicatorOptions::new()
}

fn as_rank(rank: u32) -> CommunicatorOptions {
    CommunicatorOptions::new().rank(Rank(rank))
}

fn listen(size: usize) -> (Root, RootAddress) {
    let root = CommunicatorOptions::new().listen(size).unwrap();
    let address = RootAddress::from_bytes(&root.address().to_bytes()).unwrap();
    (root, address)
}

fn accept(root: Root) -> Joining {
    thread::spawn(move || root.accept(&cpu()))
}

fn join(options: CommunicatorOptions, address: &RootAddress) -> Joining {
    let address = address.clone();
    thread::spawn(move || options.join(&cpu(), &address))
}

fn launch(rank: u32, size: usize, file: &Path) -> Joining {
    let (launch, file) = (Launch::new(Rank(rank), size), file.to_owned());
    thread::spawn(move || CommunicatorOptions::new().join_launched(&cpu(), &launch, file))
}

/// Each rank's number, after an all-gather has shown that they are one job.
fn numbers<const N: usize>(ranks: [Joining; N]) -> [u32; N] {
    let gather = |own: Communicator| {
        thread::spawn(move || {
            let all = own.all_gather(&[own.rank().0 as u8]).unwrap();
            assert_eq!(all.concat(), Vec::from_iter(0..N as u8));
            own.rank().0
        })
    };
    ranks.map(|rank| outcome(rank).unwrap()).map(gather).map(outcome)
}

fn assert_all_fail<const N: usize>(ranks: [Joining; N], words: &str) {
    for rank in ranks {
        let error = outcome(rank).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

fn loopback() -> TcpListener {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap()
}

/// An address, or a file that ends with one, with the same token for another port.
fn redirected(bytes: &[u8], to: SocketAddr) -> Vec<u8> {
    let start = bytes.windows(10).rposition(|window| window == b"127.0.0.1:").unwrap();
    [&bytes[..start], to.to_string().as_bytes()].concat()
}

/// A proxy between a rank and the root, which shows when the root has acknowledged the request.
struct Relay {
    member: TcpStream,
    root: TcpStream,
}

impl Relay {
    /// Returns once the root has answered. Nothing is passed on to the rank yet.
    fn start(
        options: CommunicatorOptions,
        address: &RootAddress,
        newer_by: u8,
    ) -> (Relay, Joining) {
        let listener = loopback();
        let bytes = redirected(&address.to_bytes(), listener.local_addr().unwrap());
        let joining = join(options, &RootAddress::from_bytes(&bytes).unwrap());
        let mut member = listener.accept().unwrap().0;
        let mut root = TcpStream::connect(address.socket_address()).unwrap();
        let mut opening = [0; VERSION_OFFSET + 1];
        member.read_exact(&mut opening).unwrap();
        opening[VERSION_OFFSET] += newer_by;
        root.write_all(&opening).unwrap();
        pass_on(&member, &root);
        root.set_read_timeout(Some(TIME_LIMIT)).unwrap();
        assert_eq!(root.peek(&mut [0]).unwrap(), 1);
        (Relay { member, root }, joining)
    }

    /// The root's first two frames, after which the job has begun.
    fn take_response(&self) -> Vec<u8> {
        let frame = |()| {
            let mut header = [0; 4];
            (&self.root).read_exact(&mut header).unwrap();
            let mut body = vec![0; u32::from_le_bytes(header) as usize];
            (&self.root).read_exact(&mut body).unwrap();
            [&header[..], &body].concat()
        };
        [(); 2].map(frame).concat()
    }

    fn cut(self) {
        self.root.shutdown(Shutdown::Both).unwrap();
        self.member.shutdown(Shutdown::Both).unwrap();
    }
}

fn pass_on(from: &TcpStream, to: &TcpStream) {
    let [mut from, mut to] = [from, to].map(|socket| socket.try_clone().unwrap());
    thread::spawn(move || {
        _ = io::copy(&mut from, &mut to);
        _ = to.shutdown(Shutdown::Write);
    });
}

/// Returns once the root has acknowledged the rank's request.
fn join_in_order(options: CommunicatorOptions, address: &RootAddress, newer_by: u8) -> Joining {
    let (relay, joining) = Relay::start(options, address, newer_by);
    pass_on(&relay.root, &relay.member);
    joining
}

#[test]
fn ranks_get_the_number_they_ask_for_and_others_the_free_ones_as_they_arrive() {
    let (root, address) = listen(5);
    let root = accept(root);
    let [a, b, c, d] = [any_rank(), as_rank(4), any_rank(), as_rank(1)]
        .map(|options| join_in_order(options, &address, 0));
    assert_eq!(numbers([root, a, b, c, d]), [0, 2, 4, 3, 1]);
}

#[test]
fn many_ranks_join_at_once() {
    let (root, address) = listen(16);
    let mut root = Some(root);
    let start = |()| root.take().map_or_else(|| join(any_rank(), &address), accept);
    let mut numbers = numbers([(); 16].map(start));
    numbers.sort();
    assert_eq!(Vec::from(numbers), Vec::from_iter(0..16));
}

#[test]
fn a_timeout_names_the_missing_ranks_on_every_rank_that_came() {
    let root = CommunicatorOptions::new().join_timeout(Duration::from_secs(2)).listen(5).unwrap();
    let [a, b] = [1, 3].map(|rank| join(as_rank(rank), root.address()));
    for error in [accept(root), a, b].map(|rank| outcome(rank).unwrap_err()) {
        assert!(matches!(error, Error::MissingRanks { .. }), "{error}");
        assert_eq!(error.to_string(), "these ranks did not join within 2s: 2, 4");
    }
}

#[test]
fn a_number_that_is_taken_or_too_high_fails_every_rank() {
    for second in [1, 0, 3] {
        let (root, address) = listen(3);
        let ranks = [accept(root), join(as_rank(1), &address), join(as_rank(second), &address)];
        assert_all_fail(ranks, &format!("rank {second} is taken, or is not among the 3"));
    }
}

#[test]
fn a_differing_size_fails_every_rank() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("job");
    let ranks = [launch(0, 3, &file), launch(1, 3, &file), launch(2, 4, &file)];
    assert_all_fail(ranks, "the number of ranks is 3 on rank 0 and 4 on another");
    assert!(!file.exists());
}

#[test]
fn a_differing_protocol_version_fails_every_rank() {
    let (root, address) = listen(3);
    let ranks = [accept(root), join_in_order(any_rank(), &address, 1), join(any_rank(), &address)];
    assert_all_fail(ranks, "the ranks disagree: the protocol version is");
}

#[test]
fn the_transport_of_threads_is_refused_at_once() {
    let error = any_rank().transport(TransportKind::InProcess).listen(2).unwrap_err();
    assert_eq!(error.kind(), gpushuffle_memory::ErrorKind::InvalidArgument);
}

#[test]
fn nccl_on_the_cpu_fails_every_rank() {
    let root = CommunicatorOptions::new().transport(TransportKind::Nccl).listen(2).unwrap();
    let ranks = [join(any_rank(), root.address()), accept(root)];
    assert_all_fail(ranks, "rank 1 cannot use NCCL: it is on the CPU");
}

#[test]
fn an_unknown_interface_is_not_blamed_on_the_root() {
    let (_root, address) = listen(2);
    let error = outcome(join(any_rank().interface("absent0"), &address)).unwrap_err().to_string();
    assert!(error.starts_with("cannot join the job: no interface named \"absent0\""), "{error}");
}

#[test]
fn a_rank_that_disconnected_can_connect_again() {
    let (root, address) = listen(3);
    let root = accept(root);
    let (relay, first_try) = Relay::start(as_rank(1), &address, 0);
    relay.cut();
    assert_all_fail([first_try], "does not answer");
    let ranks = [root, join_in_order(as_rank(1), &address, 0), join(as_rank(2), &address)];
    assert_eq!(numbers(ranks), [0, 1, 2]);
}

#[test]
fn a_rank_that_dies_once_numbered_fails_the_others_before_the_timeout() {
    let root = CommunicatorOptions::new().join_timeout(2 * TIME_LIMIT).listen(3).unwrap();
    let (address, root) = (root.address().clone(), accept(root));
    let survivor = join_in_order(as_rank(1).join_timeout(2 * TIME_LIMIT), &address, 0);
    let (relay, dying) = Relay::start(as_rank(2), &address, 0);
    relay.take_response();
    relay.cut();
    assert_all_fail([dying], "does not answer");
    assert_all_fail([root], "rank 2 is gone");
    assert_all_fail([survivor], "rank 0");
}

#[test]
fn the_roots_timeout_holds_on_other_ranks_and_only_for_silence() {
    const TIMEOUT: Duration = Duration::from_secs(1);
    let start = || {
        let root = CommunicatorOptions::new().timeout(TIMEOUT).listen(2).unwrap();
        (root.address().clone(), accept(root))
    };
    let (address, root) = start();
    let idle = [root, join(any_rank(), &address)].map(|rank| outcome(rank).unwrap());

    let (address, frozen) = start();
    let (relay, member) = Relay::start(any_rank(), &address, 0);
    (&relay.member).write_all(&relay.take_response()).unwrap();
    let (member, _frozen) = (outcome(member).unwrap(), outcome(frozen).unwrap());
    let error = member.exchange(0, []).wait(TIME_LIMIT).unwrap_err().to_string();
    assert_eq!(error, "rank 0 is gone: it has not answered within the timeout of 1s");

    thread::sleep(TIMEOUT);
    idle.iter().for_each(|rank| rank.check().unwrap());
}

#[test]
fn stray_clients_are_dropped_and_the_job_goes_on() {
    let (root, address) = listen(3);
    let root = accept(root);
    let stray = |bytes: &[u8]| {
        let mut socket = TcpStream::connect(address.socket_address()).unwrap();
        socket.set_read_timeout(Some(TIME_LIMIT)).unwrap();
        socket.write_all(bytes).unwrap();
        socket
    };
    let assert_dropped = |mut socket: TcpStream| match socket.read(&mut [0]) {
        Ok(len) => assert_eq!(len, 0),
        Err(error) => assert_eq!(error.kind(), io::ErrorKind::ConnectionReset),
    };
    let (huge_length, wrong_token) = ([0xff; 64], [MAGIC, &[0; 32]].concat());
    for bytes in [&pattern(1000, 0)[..], &huge_length, &wrong_token] {
        assert_dropped(stray(bytes));
    }
    let (_other_root, other) = listen(2);
    let impostor = redirected(&other.to_bytes(), address.socket_address());
    let impostor = join(any_rank(), &RootAddress::from_bytes(&impostor).unwrap());
    assert_all_fail([impostor], "does not answer");

    // More than the root keeps waiting, some with half a handshake.
    let silent = Vec::from_iter((0..100).map(|index| stray(&MAGIC[..index % 2 * MAGIC.len()])));
    let ranks = [root, join(as_rank(1), &address), join(as_rank(2), &address)];
    assert_eq!(numbers(ranks), [0, 1, 2]);
    silent.into_iter().for_each(assert_dropped);
}

#[test]
fn a_local_job_listens_only_on_loopback() {
    let (root, address) = listen(3);
    let (root, waiting) = (accept(root), join_in_order(as_rank(1), &address, 0));
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let own = Vec::from_iter(descriptors.flat_map(|entry| fs::read_link(entry.path())));
    let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/self/net/{name}")));
    let rows = tables.iter().flatten().flat_map(|table| table.lines().skip(1));
    let listening = Vec::from_iter(rows.filter_map(|row| {
        let columns = Vec::from_iter(row.split_whitespace());
        let is_own = own.contains(&format!("socket:[{}]", columns[9]).into());
        (is_own && columns[3] == "0A").then_some(columns[1])
    }));
    let loopback = format!("{:08X}:", u32::from_ne_bytes(Ipv4Addr::LOCALHOST.octets()));
    assert!(listening.len() >= 2, "{listening:?}");
    assert!(listening.iter().all(|address| address.starts_with(&loopback)), "{listening:?}");
    assert_eq!(numbers([root, waiting, join(any_rank(), &address)]), [0, 1, 2]);
}

#[test]
fn the_rendezvous_file_is_private_and_is_removed() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("job");
    let (early, root) = (launch(2, 3, &file), launch(0, 3, &file));
    wait_for("the file", || file.exists());
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(numbers([root, launch(1, 3, &file), early]), [0, 1, 2]);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

/// A non-blocking inotify descriptor with an event for each opening of the directory or an entry.
fn watch_openings(directory: &Path) -> fs::File {
    // SAFETY: the call takes only flags.
    let descriptor = unsafe { libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC) };
    assert!(descriptor >= 0, "{}", io::Error::last_os_error());
    // SAFETY: the descriptor was opened just above, and nothing else owns it.
    let events = unsafe { fs::File::from_raw_fd(descriptor) };
    let path = CString::new(directory.as_os_str().as_bytes()).unwrap();
    // SAFETY: `path` ends with a NUL and outlives the call.
    let watch =
        unsafe { libc::inotify_add_watch(events.as_raw_fd(), path.as_ptr(), libc::IN_OPEN) };
    assert!(watch >= 0, "{}", io::Error::last_os_error());
    events
}

/// An NFS client caches that a name is missing until its directory is opened again.
#[test]
fn a_rank_that_waits_for_the_file_opens_its_directory_on_each_retry() {
    let directory = tempfile::tempdir().unwrap();
    let (file, mut events) = (directory.path().join("job"), watch_openings(directory.path()));
    let member = launch(1, 2, &file);
    // The directory is empty, so every event is for the directory itself.
    for _ in 0..3 {
        wait_for("the directory to be opened", || events.read(&mut [0; 4096]).is_ok());
    }
    assert_eq!(numbers([launch(0, 2, &file), member]), [0, 1]);
}

/// Leaves an earlier job's file that leads to `port`, and starts the root only after `tried`.
fn join_despite_stale_file<T>(port: SocketAddr, tried: impl FnOnce() -> T) {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("job");
    let earlier = launch(0, 2, &file);
    wait_for("the file", || file.exists());
    let stale = redirected(&fs::read(&file).unwrap(), port);
    assert_eq!(numbers([earlier, launch(1, 2, &file)]), [0, 1]);
    let left = fs::File::options().write(true).create_new(true).mode(0o600).open(&file);
    left.unwrap().write_all(&stale).unwrap();

    let member = launch(1, 2, &file);
    let _kept_open = tried();
    assert_eq!(numbers([launch(0, 2, &file), member]), [0, 1]);
    assert!(!file.exists());
}

fn wait_for_retries() {
    thread::sleep(Duration::from_millis(200));
}

#[test]
fn a_stale_file_whose_port_is_closed_does_not_mislead() {
    // A client's port refuses connections, and no other program can take it meanwhile.
    let listener = loopback();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    join_despite_stale_file(client.local_addr().unwrap(), wait_for_retries);
}

#[test]
fn a_stale_file_whose_port_is_silent_does_not_mislead() {
    let listener = loopback();
    join_despite_stale_file(listener.local_addr().unwrap(), || listener.accept().unwrap());
}

#[test]
fn a_stale_file_whose_port_is_another_jobs_root_misleads_neither_job() {
    let (other, address) = listen(2);
    let other = accept(other);
    join_despite_stale_file(address.socket_address(), wait_for_retries);
    assert_eq!(numbers([other, join(any_rank(), &address)]), [0, 1]);
}

#[test]
fn another_kind_of_file_is_not_overwritten() {
    let directory = tempfile::tempdir().unwrap();
    let [text, link, pipe, folder] =
        ["text", "link", "pipe", "folder"].map(|name| directory.path().join(name));
    fs::write(&text, "results").unwrap();
    std::os::unix::fs::symlink("absent", &link).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    fs::create_dir(&folder).unwrap();
    for path in [&text, &link, &pipe, &folder] {
        let kind = || fs::symlink_metadata(path).unwrap().file_type();
        let before = kind();
        assert_all_fail([launch(0, 1, path)], "it holds something else");
        assert_eq!(kind(), before);
    }
    assert_eq!(fs::read(&text).unwrap(), b"results");
}

#[test]
fn a_rank_that_stops_after_the_rendezvous_is_named_in_time() {
    let directory = tempfile::tempdir().unwrap();
    let meet = |rank| {
        let options = CommunicatorOptions::new().join_timeout(Duration::from_secs(2));
        let (launch, file) = (Launch::new(Rank(rank), 2), directory.path().join("job"));
        thread::spawn(move || options.rendezvous(cpu().device(), &launch, file).unwrap())
    };
    let [root, stalled] = [0, 1].map(meet).map(|thread| thread.join().unwrap());
    assert_eq!((stalled.ranks_on_host(), stalled.ranks_on_device()), (2, 2));
    let error = root.join(&cpu()).unwrap_err();
    assert!(matches!(&error, Error::MissingRanks { ranks, .. } if ranks == &[Rank(1)]), "{error}");
}
