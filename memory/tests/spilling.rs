//! Spillable buffers in every tier, and the spill file.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::process::{Command, Stdio};
use std::sync::Arc;

use gpushuffle_memory::resource::Pageable;
use gpushuffle_memory::{Context, Device, Error, Spillable, Tier};
use gpushuffle_testing::devices;

const MIB: usize = 1 << 20;
const TIERS: [Tier; 3] = [Tier::Device, Tier::Host, Tier::Disk];

fn random_buffer(context: &Context, rng: &mut fastrand::Rng, len: usize) -> (Spillable, Vec<u8>) {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    (context.spillable(context.upload(len, &[(0, &bytes)]).unwrap()).unwrap(), bytes)
}

#[test]
fn bytes_survive_any_moves_and_the_limits_hold() {
    for (device, has_pinned_pool) in
        devices().into_iter().flat_map(|d| [(d.clone(), false), (d, true)])
    {
        let mut options =
            Context::builder(device.clone()).device_limit(2 * MIB).host_limit(8 * MIB);
        if has_pinned_pool {
            options = options.pinned_pool_size(MIB);
        }
        if device.is_cpu() {
            options = options.pinned_resource(Arc::new(Pageable::new()));
        }
        let (context, rng) = (options.build().unwrap(), &mut fastrand::Rng::with_seed(1));
        assert_eq!(context.has_pinned_pool(), has_pinned_pool);
        let mut live = Vec::new();
        for _ in 0..400 {
            let len = rng.usize(..MIB / 4);
            live.push(random_buffer(&context, rng, len));
            let (buffer, bytes) = &live[rng.usize(..live.len())];
            let start = rng.usize(..=bytes.len());
            let range = start..rng.usize(start..=bytes.len());
            let mut found = vec![0; range.len()];
            match rng.usize(..4) {
                0 => buffer.spill(TIERS[rng.usize(..3)]).unwrap(),
                1 => buffer.unspill().unwrap(),
                _ => {}
            }
            if rng.bool() {
                buffer.read(start, &mut found).unwrap();
            } else {
                let fetched = context.fetch(&[(buffer, range.clone())]).unwrap();
                let (to, from) = (found.as_mut_ptr() as usize, fetched.addresses()[0]);
                // SAFETY: `fetched` and `found` hold separate ranges of this length until the wait
                // below.
                unsafe { context.stream().copy(to, from, range.len()).unwrap() };
                context.stream().synchronize().unwrap();
            }
            assert!(found == bytes[range]);
            if live.len() > 100 {
                live.swap_remove(rng.usize(..live.len()));
            }
        }
        drop(live);
        for usage in TIERS.map(|tier| context.usage(tier)) {
            assert!(usage.limit.is_none_or(|limit| usage.peak_held_bytes <= limit), "{usage:?}");
            assert!(
                usage.counters.current_bytes == 0 && usage.counters.total_bytes > 0,
                "{usage:?}"
            );
        }
    }
}

#[test]
fn a_reservation_spills_for_room_and_ends_with_its_drop() {
    let context = Context::builder(Device::cpu()).host_limit(4 * MIB).build().unwrap();
    let (buffer, _) = random_buffer(&context, &mut fastrand::Rng::with_seed(1), 2 * MIB);
    let reservation = context.reserve_host(3 * MIB).unwrap();
    assert_eq!(buffer.tier(), Tier::Disk);
    assert!(matches!(
        context.reserve_host(2 * MIB),
        Err(Error::OutOfMemory { tier: Tier::Host, .. })
    ));
    drop(reservation);
    assert_eq!(context.reserve_host(4 * MIB).unwrap().bytes(), 4 * MIB);
}

#[test]
fn the_disk_limit_refuses_a_spill_and_keeps_the_bytes() {
    let context = Context::builder(Device::cpu()).disk_limit(MIB).build().unwrap();
    let rng = &mut fastrand::Rng::with_seed(1);
    let [(first, _), (second, _)] = [(); 2].map(|()| random_buffer(&context, rng, MIB / 2 + 1));
    first.spill(Tier::Disk).unwrap();
    assert!(matches!(second.spill(Tier::Disk), Err(Error::OutOfMemory { tier: Tier::Disk, .. })));
    assert_eq!(second.tier(), Tier::Device);
    drop(first);
    second.spill(Tier::Disk).unwrap();
}

#[test]
fn a_changed_byte_on_disk_is_an_error() {
    let file = Arc::new(tempfile::tempfile().unwrap());
    let context = Context::builder(Device::cpu()).spill_storage(file.clone()).build().unwrap();
    let (buffer, bytes) = random_buffer(&context, &mut fastrand::Rng::with_seed(1), 100_000);
    buffer.spill(Tier::Disk).unwrap();
    file.write_all_at(&[!bytes[50_000]], 50_000).unwrap();
    buffer.read(0, &mut [0; 100]).unwrap();
    assert!(matches!(buffer.read(50_001, &mut [0; 1]), Err(Error::CorruptSpill { .. })));
    assert!(matches!(buffer.unspill(), Err(Error::CorruptSpill { .. })));
}

#[test]
fn the_spill_file_is_private_and_gone_after_a_kill() {
    const AS_CHILD: &str = "SPILL_AND_WAIT_IN";
    if let Some(directory) = std::env::var_os(AS_CHILD) {
        let context = Context::builder(Device::cpu()).spill_dir(directory).build().unwrap();
        let (buffer, _) = random_buffer(&context, &mut fastrand::Rng::with_seed(1), MIB);
        buffer.spill(Tier::Disk).unwrap();
        println!("\nspilled");
        _ = std::io::stdin().read(&mut [0]);
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["the_spill_file_is_private", "--nocapture"])
        .env(AS_CHILD, directory.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "spilled"));
    let mut open =
        fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().map(|fd| fd.unwrap().path());
    let file = open.find(|fd| fs::read_link(fd).is_ok_and(|path| path.starts_with(&directory)));
    let metadata = fs::metadata(file.unwrap()).unwrap();
    assert!(metadata.len() >= MIB as u64 && metadata.permissions().mode() & 0o077 == 0);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn an_allocation_waits_for_another_threads_fetch_but_not_for_its_own() {
    let context = Context::builder(Device::cpu()).device_limit(4 * MIB).build().unwrap();
    let (buffer, _) = random_buffer(&context, &mut fastrand::Rng::with_seed(1), 3 * MIB);
    let fetched = context.fetch(&[(&buffer, 0..1)]).unwrap();
    assert!(context.allocate(2 * MIB).unwrap_err().is_out_of_memory());
    std::thread::scope(|scope| {
        let other = scope.spawn(|| context.allocate(2 * MIB));
        std::thread::sleep(std::time::Duration::from_millis(50));
        assert_eq!(buffer.tier(), Tier::Device);
        drop(fetched);
        other.join().unwrap().unwrap();
    });
    assert_eq!(buffer.tier(), Tier::Host);
}

#[test]
fn a_small_block_does_not_keep_a_large_slab() {
    for device in devices() {
        let context =
            Context::builder(device).device_limit(64 * MIB).host_limit(64 * MIB).build().unwrap();
        drop(context.allocate(40 * MIB).unwrap());
        let _small = context.allocate(256).unwrap();
        context.allocate(50 * MIB).unwrap();
        let _in_that_slab = context.allocate(33 * MIB).unwrap();
        context.allocate(15 * MIB).unwrap();
    }
}

#[test]
fn a_smaller_buffer_is_spilled_when_the_oldest_does_not_fit() {
    let options = Context::builder(Device::cpu()).device_limit(16 * MIB).host_limit(18 * MIB);
    let (context, rng) =
        (options.disk_limit(4 * MIB).build().unwrap(), &mut fastrand::Rng::with_seed(1));
    let [large, small] = [8 * MIB, 4 * MIB].map(|len| random_buffer(&context, rng, len).0);
    context.allocate(6 * MIB).unwrap();
    assert!(large.tier() == Tier::Device && small.tier() > Tier::Device);
}

#[test]
fn room_is_made_for_work_on_another_stream() {
    for device in devices() {
        let context = Context::builder(device.clone()).device_limit(4 * MIB).build().unwrap();
        let (own, bytes) = random_buffer(&context, &mut fastrand::Rng::with_seed(1), 3 * MIB);
        let mut other = context.allocate_on(3 * MIB, &device.new_stream().unwrap()).unwrap();
        other.fill(7).unwrap();
        let filled = other.stream().record().unwrap();
        device.synchronize().unwrap();
        assert!(filled.is_complete().unwrap());
        assert_eq!(own.tier(), Tier::Host);
        assert_eq!(context.usage(Tier::Device).counters.current_bytes, 3 * MIB as i64);
        let mut spilled = vec![0; bytes.len()];
        own.read(0, &mut spilled).unwrap();
        assert!(spilled == bytes);
    }
}

#[test]
fn a_callers_storage_cannot_return_other_bytes_with_the_same_crc() {
    struct Forging(fs::File);
    impl gpushuffle_memory::SpillStorage for Forging {
        fn write_at(&self, offset: u64, bytes: &[u8]) -> std::io::Result<()> {
            self.0.write_all_at(bytes, offset)
        }
        fn read_at(&self, offset: u64, out: &mut [u8]) -> std::io::Result<()> {
            self.0.read_exact_at(out, offset)?;
            let before = crc32fast::hash(out);
            // Adding the CRC's own polynomial does not change it.
            out.iter_mut()
                .zip([0x41, 0x06, 0x71, 0xDB, 0x01])
                .for_each(|(byte, bits)| *byte ^= bits);
            assert_eq!(crc32fast::hash(out), before);
            Ok(())
        }
    }
    let storage = Arc::new(Forging(tempfile::tempfile().unwrap()));
    let context = Context::builder(Device::cpu()).spill_storage(storage).build().unwrap();
    let (buffer, mut bytes) = random_buffer(&context, &mut fastrand::Rng::with_seed(0), 100);
    buffer.spill(Tier::Disk).unwrap();
    assert!(matches!(buffer.read(0, &mut bytes), Err(Error::CorruptSpill { .. })));
}
