//! Uploads and downloads, from and to pageable and pinned memory.

use gpushuffle_memory::internal::upload_into;
use gpushuffle_memory::resource::MemoryKind;
use gpushuffle_memory::{Context, Tier};
use gpushuffle_testing::{devices, gpu};

const MIB: usize = 1 << 20;

fn random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

#[test]
fn a_download_of_any_size_has_the_bytes() {
    for device in devices() {
        let (context, bytes) = (Context::new(device).unwrap(), random_bytes(33 * MIB + 77));
        let buffer = context.upload(bytes.len(), &[(0, &bytes)]).unwrap();
        for range in [0..0, 5..70, 3..MIB, 9..bytes.len()] {
            let copy = context.download(&buffer, range.clone()).unwrap();
            assert!(copy.as_slice().unwrap() == &bytes[range.clone()], "{range:?}");
        }
    }
}

#[test]
fn results_use_the_pinned_pool_while_it_has_room_and_can_be_uploaded_again() {
    let Some(gpu) = gpu() else { return };
    let context = Context::builder(gpu).pinned_pool_size(12 * MIB).build().unwrap();
    let bytes = random_bytes(8 * MIB);
    let buffer = context.upload(bytes.len(), &[(0, &bytes)]).unwrap();
    let [mut pinned, pageable] = [(); 2].map(|()| context.download(&buffer, 0..8 * MIB).unwrap());
    assert_eq!([pinned.kind(), pageable.kind()], [MemoryKind::Pinned, MemoryKind::Pageable]);
    assert_eq!(context.usage(Tier::Host).counters.current_bytes, 16 * MIB as i64);

    let [fast, slow] = [&pinned, &pageable].map(|copy| copy.as_slice().unwrap());
    let pieces = [
        (3, &fast[1..MIB]),
        (MIB + 2, &fast[..2 * MIB]),
        (4 * MIB, &slow[7..MIB]),
        (5 * MIB, &fast[..100]),
        (6 * MIB, &fast[MIB..]),
    ];
    let mut expected = vec![0; 14 * MIB];
    pieces.iter().for_each(|(at, piece)| expected[*at..][..piece.len()].copy_from_slice(piece));
    let mut again = context.allocate(expected.len()).unwrap();
    again.fill(0xEE).unwrap();
    upload_into(&context, &mut again, &pieces).unwrap();
    // The upload has finished reading the pieces, so overwriting them from the end changes nothing.
    pinned.as_mut_slice().unwrap().rchunks_mut(4096).for_each(|page| page.fill(1));
    assert!(again.to_vec().unwrap() == expected);
    assert!(pageable.as_slice().unwrap() == bytes);
}
