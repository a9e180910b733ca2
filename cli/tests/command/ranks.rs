//! Ranks that are processes: on one host, under `mpirun`, and in two network namespaces.

use std::fs;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use gpushuffle_testing::random::{self, Rng};
use gpushuffle_testing::{gpu, has_tool};
use serde_json::Value;

use crate::support::{Scratch, back_ends};

const FLIGHTS: &str = "shuffle flights.parquet --on tailnum --partitions 7 --out out --overwrite";
/// Flags that make a job slow enough to be interrupted in the middle.
const SLOW: &str = "--on key --partitions 64 --out out --host-limit 16MiB --device-limit 2MiB";

fn assert_flights(scratch: &Scratch) {
    scratch.assert_shuffled("out", &[scratch.read("flights.parquet")], &["tailnum"], 0, 7);
}

#[test]
fn any_number_of_ranks_gives_the_same_rows() {
    let scratch = Scratch::new();
    let tight = "--host-limit 16MiB --device-limit 1MiB";
    for device in back_ends() {
        for (ranks, flags) in
            [(2, ""), (5, ""), (9, ""), (2, tight), (4, tight), (3, "--transport tcp")]
        {
            let summary = scratch.succeeds(&format!(
                "{FLIGHTS} --device {device} --ranks {ranks} {flags} --stats-json stats"
            ));
            let transport = if device == "cpu" || ranks == 3 { "TCP" } else { "NCCL" };
            assert_eq!(
                summary.matches(&format!("{ranks} ranks over {transport}")).count(),
                1,
                "{summary}"
            );
            assert_flights(&scratch);

            let stats: Value =
                serde_json::from_slice(&fs::read(scratch.path("stats")).unwrap()).unwrap();
            let [first, second] = [0, 1].map(|rank| &stats["ranks"][rank]);
            assert_eq!(stats["ranks"].as_array().unwrap().len(), ranks);
            // With more ranks than row groups, some read nothing.
            assert!(ranks > 4 || first["peers"][0]["bytes_sent"].as_u64() > Some(100_000));
            assert_eq!(first["peers"][0]["bytes_sent"], second["peers"][0]["bytes_received"]);
            assert_eq!(first["tiers"]["host"]["spilled_bytes"] != 0, flags == tight, "{first}");
        }
    }
}

#[test]
fn ranks_fall_back_to_tcp_together_if_nccl_does_not_start() {
    let (Some(_), scratch) = (gpu(), Scratch::new()) else { return };
    // The first fails on the root alone. The second makes NCCL find two ranks on one GPU.
    for (name, value) in [("NCCL_SOCKET_IFNAME", "=nowhere0"), ("NCCL_HOSTID", "same")] {
        let run = |flags: &str| {
            let words = format!("{FLIGHTS} --device cuda:0 --ranks 2 {flags}");
            scratch.command(&words).env(name, value).output().unwrap()
        };
        let summary = String::from_utf8(run("").stdout).unwrap();
        assert!(
            summary.contains("2 ranks over TCP") && summary.contains("cannot start NCCL"),
            "{summary}"
        );
        assert_flights(&scratch);
        assert!(errors(&run("--transport nccl")).contains("cannot start NCCL"));
    }
}

#[test]
fn ranks_divide_their_host_although_the_launcher_does_not_count_them() {
    let scratch = Scratch::new();
    let flags = "--device cpu --interface lo --host-limit 60% --stats-json stats";
    let limits = || {
        let stats: Value =
            serde_json::from_slice(&fs::read(scratch.path("stats")).unwrap()).unwrap();
        let ranks = stats["ranks"].as_array().unwrap().iter();
        ranks.map(|rank| rank["tiers"]["host"]["limit"].as_f64().unwrap()).sum::<f64>()
    };
    scratch.succeeds(&format!("{FLIGHTS} {flags}"));
    let alone = limits();
    let ranks = ["0", "1", "2", "3"].map(|rank| {
        let variables = [("RANK", rank), ("LOCAL_RANK", rank), ("WORLD_SIZE", "4")];
        let mut command = scratch.command(&format!("{FLIGHTS} {flags}"));
        command.envs(variables).stdout(Stdio::null()).spawn().unwrap()
    });
    assert!(ranks.map(|mut rank| rank.wait().unwrap().success()) == [true; 4]);
    // If each rank took its local rank plus one as the count, the sum would be 2.08 times as much.
    assert!(limits() < 1.5 * alone);
}

#[test]
fn a_restarted_rank_outlives_the_root_of_the_attempt_before() {
    let scratch = Scratch::new();
    let start = |rank, restarts| {
        let mut command = scratch.command(&format!("{FLIGHTS} --device cpu --interface lo"));
        as_rank(
            command.env("TORCHELASTIC_RESTART_COUNT", restarts).stdout(Stdio::null()),
            rank,
            3,
            3,
        )
    };
    let mut earlier_root = start(0, "0");
    wait_until(|| scratch.path(".out.rendezvous").exists());
    let early = start(1, "1");
    std::thread::sleep(Duration::from_millis(500));
    earlier_root.kill().and_then(|()| earlier_root.wait()).unwrap();
    let ranks = [early, start(0, "1"), start(2, "0")];
    assert!(ranks.map(|mut rank| rank.wait().unwrap().success()) == [true; 3]);
    assert_flights(&scratch);
}

#[test]
fn a_mistake_is_one_line_however_many_ranks_see_it() {
    let scratch = Scratch::new();
    let fails = |flags: &str, cause| {
        scratch.fails(
            &format!("shuffle flights.parquet --partitions 4 --device cpu --ranks 3 {flags}"),
            cause,
        )
    };
    fails("--on tail --out out", r#"error: there is no column "tail""#);
    fails("--on dest --out .", "error: the output directory . holds the input");
    fails("--on dest --out out --interface nowhere0", r#"no interface named "nowhere0""#);
    fails("--on dest --out out --interface lo,lo", "2 entries for 3 ranks");
    fails("--on dest --out out --transport nccl", "cannot use NCCL: it is on the CPU");
    let least = fails("--on dest --out out --host-limit 1kb", "the least that works is");
    scratch.succeeds(&format!(
        "{FLIGHTS} --device cpu --ranks 3 --host-limit {}",
        least.rsplit(' ').next().unwrap()
    ));
}

#[test]
fn launch_runs_a_program_as_each_rank() {
    let scratch = Scratch::new();
    let launch =
        |script: &str| scratch.command("launch -n 3 -- sh -c").arg(script).output().unwrap();
    assert!(launch("echo $GPUSHUFFLE_SIZE > rank$GPUSHUFFLE_RANK").status.success());
    assert!((0..3).all(|rank| fs::read(scratch.path(format!("rank{rank}"))).unwrap() == b"3\n"));
    let failed = launch("[ $GPUSHUFFLE_RANK != 1 ] && exec sleep 1000");
    assert!(
        !failed.status.success() && errors(&failed).contains("rank 1 ended with exit status: 1")
    );

    let program = scratch.command("").get_program().to_owned();
    assert!(
        scratch
            .command("launch -n 2 --")
            .arg(program)
            .args(FLIGHTS.split(' '))
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_flights(&scratch);
}

#[test]
fn under_mpirun_the_command_is_one_rank() {
    if !has_tool("mpirun", &["--version"]) {
        return;
    }
    let scratch = Scratch::new();
    for device in back_ends() {
        let own = scratch.command(&format!("{FLIGHTS} --device {device}"));
        let mut mpirun = Command::new("mpirun");
        mpirun.args(
            "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n 3".split(' '),
        );
        let output = mpirun
            .arg(own.get_program())
            .args(own.get_args())
            .current_dir(scratch.path(""))
            .output()
            .unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("3 ranks over"),
            "{}",
            errors(&output)
        );
        assert_flights(&scratch);
        assert!(!scratch.path(".out.rendezvous").exists());
    }
}

fn errors(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// A command that takes a long time over rows that it reads again and again.
fn slow_shuffle(scratch: &Scratch, flags: &str) -> Command {
    if !scratch.path("in").exists() {
        scratch.write("in", &random::pairs(&mut Rng::with_seed(1), 0, 200_000), 20_000);
    }
    _ = fs::remove_dir_all(scratch.path("out"));
    let mut command = scratch.command(&format!("shuffle {} {SLOW} {flags}", "in ".repeat(1000)));
    command.stdout(Stdio::null()).stderr(Stdio::piped());
    command
}

fn as_rank(command: &mut Command, rank: usize, size: usize, hosts: usize) -> Child {
    let numbers = [
        ("RANK", rank),
        ("WORLD_SIZE", size),
        ("LOCAL_RANK", rank / hosts),
        ("LOCAL_WORLD_SIZE", size / hosts),
    ];
    command.envs(numbers.map(|(name, number)| (name, number.to_string()))).spawn().unwrap()
}

fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn wait_until_under_way(scratch: &Scratch) {
    wait_until(|| scratch.path("out/.gpushuffle-incomplete").exists());
    std::thread::sleep(Duration::from_millis(300));
}

fn signal(process: u32, signal: libc::c_int) {
    // SAFETY: `kill` takes no pointer, and the id is that of a live process that this test started.
    assert_eq!(unsafe { libc::kill(process as _, signal) }, 0);
}

#[track_caller]
fn assert_fails_with(mut child: Child, words: &str) {
    wait_until(|| child.try_wait().unwrap().is_some());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.code() == Some(1) && errors(&output).contains(words), "{output:?}");
}

#[test]
fn a_killed_or_frozen_rank_is_named_by_the_others() {
    let scratch = Scratch::new();
    let on_gpu = gpu().map(|_| [("cuda", 1, libc::SIGKILL), ("cuda", 2, libc::SIGSTOP)]);
    let on_cpu = [("cpu", 1, libc::SIGKILL), ("cpu", 0, libc::SIGKILL), ("cpu", 2, libc::SIGSTOP)];
    for (device, victim, sent) in on_cpu.into_iter().chain(on_gpu.into_iter().flatten()) {
        // A kill must be noticed long before the timeout.
        let timeout = if sent == libc::SIGKILL {
            1000
        } else if device == "cpu" {
            4
        } else {
            20
        };
        let mut command = slow_shuffle(&scratch, &format!("--device {device} --timeout {timeout}"));
        let mut ranks = Vec::from_iter((0..3).map(|rank| as_rank(&mut command, rank, 3, 1)));
        wait_until_under_way(&scratch);
        let mut dead = ranks.remove(victim);
        signal(dead.id(), sent);
        let ended = std::panic::catch_unwind(move || {
            ranks
                .into_iter()
                .for_each(|rank| assert_fails_with(rank, &format!("rank {victim} is gone")))
        });
        dead.kill().and_then(|()| dead.wait()).unwrap();
        assert!(ended.is_ok() && !scratch.path("out/_manifest.json").exists());
    }
}

fn children_of(launcher: &Child) -> Vec<u32> {
    let is_child = |process: &u32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{}\n", launcher.id()))
    };
    let processes = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    processes.filter(is_child).collect()
}

#[test]
fn ranks_get_only_the_users_count_of_copy_queues() {
    let (scratch, name) = (Scratch::new(), "CUDA_DEVICE_MAX_COPY_CONNECTIONS");
    for chosen in [None, Some("4")] {
        let mut command = slow_shuffle(&scratch, "--device cpu --ranks 2");
        command.env_remove(name).envs(chosen.map(|count| (name, count)));
        let launcher = command.spawn().unwrap();
        wait_until_under_way(&scratch);
        let variables = fs::read(format!("/proc/{}/environ", children_of(&launcher)[0])).unwrap();
        signal(launcher.id(), libc::SIGINT);
        assert_fails_with(launcher, "interrupted");
        let variables = String::from_utf8_lossy(&variables);
        let found = variables.split('\0').find_map(|own| own.strip_prefix(name)?.strip_prefix('='));
        assert_eq!(found, chosen);
    }
}

#[test]
fn an_interrupt_or_a_dead_child_ends_every_process() {
    let scratch = Scratch::new();
    for (hits_launcher, words) in [(true, "interrupted"), (false, "was killed by signal 9")] {
        let launcher = slow_shuffle(&scratch, "--device cpu --ranks 3").spawn().unwrap();
        wait_until_under_way(&scratch);
        let children = children_of(&launcher);
        assert_eq!(children.len(), 3);
        if hits_launcher {
            signal(launcher.id(), libc::SIGINT)
        } else {
            signal(children[1], libc::SIGKILL)
        }
        assert_fails_with(launcher, words);
        assert!(children.iter().all(|child| fs::metadata(format!("/proc/{child}")).is_err()));
        assert!(!scratch.path("out/_manifest.json").exists());
    }
}

/// Two network namespaces, joined by one link.
struct TwoHosts([String; 2]);

impl TwoHosts {
    fn new() -> Option<Self> {
        let hosts =
            TwoHosts([0, 1].map(|host| format!("gpushuffle-{}-{host}", std::process::id())));
        let [first, second] = &hosts.0;
        has_tool("ip", &["netns", "add", first]).then_some(())?;
        ip(&format!("netns add {second}"));
        ip(&format!("link add wire netns {first} type veth peer name wire netns {second}"));
        for (host, name) in (1..).zip(&hosts.0) {
            ip(&format!("-n {name} address add 192.0.2.{host}/24 dev wire"));
            ip(&format!("-n {name} link set wire up"));
        }
        Some(hosts)
    }

    fn start(&self, command: &Command) -> Vec<Child> {
        let start = |(rank, name)| {
            let mut inside = Command::new("ip");
            inside
                .args(["netns", "exec"])
                .arg(name)
                .arg(command.get_program())
                .args(command.get_args());
            inside
                .current_dir(command.get_current_dir().unwrap())
                .stdout(Stdio::null())
                .stderr(Stdio::piped());
            as_rank(&mut inside, rank, 2, 2)
        };
        self.0.iter().enumerate().map(start).collect()
    }
}

impl Drop for TwoHosts {
    fn drop(&mut self) {
        self.0
            .iter()
            .for_each(|name| _ = Command::new("ip").args(["netns", "delete", name]).output());
    }
}

fn ip(words: &str) {
    assert!(Command::new("ip").args(words.split(' ')).status().unwrap().success(), "{words}");
}

#[test]
fn two_hosts_shuffle_and_notice_a_cut_link() {
    let (Some(hosts), scratch) = (TwoHosts::new(), Scratch::new()) else { return };
    for rank in hosts.start(&scratch.command(&format!("{FLIGHTS} --device cpu --interface wire"))) {
        let output = rank.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    assert_flights(&scratch);

    let ranks = hosts.start(&slow_shuffle(&scratch, "--device cpu --timeout 4"));
    wait_until_under_way(&scratch);
    ip(&format!("-n {} link set wire down", hosts.0[1]));
    ranks
        .into_iter()
        .zip([1, 0])
        .for_each(|(rank, other)| assert_fails_with(rank, &format!("rank {other} is gone")));
    assert!(!scratch.path("out/_manifest.json").exists());
}

#[test]
fn the_benchmark_across_ranks_checks_and_times_a_shuffle() {
    for (flags, transport) in [("", "TCP"), ("--in-process", "in-process copies")] {
        let line = Scratch::new().succeeds(&format!(
            "bench ranks --device cpu --ranks 3 --shrink 1024 --workload text {flags}"
        ));
        let line: Value = serde_json::from_str(&line).unwrap();
        assert!(
            line["transport"] == transport && line["ranks"] == 3 && line["ms"].as_f64() > Some(0.0),
            "{line}"
        );
    }
}
