//! Tests packed bytes that went through a caller's own exchange, whole or damaged.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema};
use gpushuffle_memory::{Context, Device};
use gpushuffle_partition::{Error, Packed, Partitioner, Partitioning};
use gpushuffle_testing::random::{self, Rng};
use gpushuffle_testing::{devices, oracle};

fn bytes_of(packed: &Packed) -> Vec<u8> {
    let mut bytes = vec![0; packed.data().len()];
    packed.data().read(0, &mut bytes).unwrap();
    bytes
}

fn rows_of(partitioner: &Partitioner, packed: &Packed) -> Result<RecordBatch, Error> {
    partitioner.unpack(&packed.parts(..)?)?.to_batch()
}

fn random_case(rng: &mut Rng, context: &Context) -> (Partitioner, Packed) {
    let (schema, rows) = (random::schema(rng, 1, 3), rng.usize(1..12));
    let rule = Partitioning::hash([0], rng.usize(1..5)).with_owners(rng.usize(1..3));
    let partitioner = Partitioner::new(context, schema.clone(), &rule).unwrap();
    let packed = partitioner.pack(&random::batch(rng, &schema, rows)).unwrap().pop().unwrap();
    (partitioner, packed)
}

#[test]
fn packed_bytes_describe_themselves() {
    for device in devices() {
        let context = Context::new(device).unwrap();
        for seed in 0..50 {
            let (partitioner, packed) = random_case(&mut Rng::with_seed(seed), &context);
            let decoded = partitioner.decode(&bytes_of(&packed)).unwrap();
            assert_eq!(
                (decoded.owner(), decoded.index_bytes().unwrap()),
                (packed.owner(), packed.index_bytes().unwrap())
            );
            let [found, expected] =
                [decoded, packed].map(|packed| rows_of(&partitioner, &packed).unwrap());
            oracle::assert_same(&found, &expected, &format!("seed {seed}"));
        }
    }
}

fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..bytes.len().max(1));
        let word = *rng.choice(&[0, 1, 2, 0xFF, 0x7FFF_FFFF, u32::MAX, at as u32]).unwrap();
        match (rng.usize(..12), bytes.get_mut(at / 4 * 4..at / 4 * 4 + 4)) {
            (0..4, Some(place)) => place.copy_from_slice(&word.to_le_bytes()),
            (4..10, Some(place)) => place[at % 4] ^= 1 << rng.u32(..8),
            (10, _) => bytes.truncate(at),
            _ => bytes.extend_from_within(..at),
        }
    }
}

/// `GPUSHUFFLE_FUZZ_SECONDS` makes it go on for that long.
#[test]
fn damaged_bytes_are_refused_or_make_valid_tables() {
    let seconds = std::env::var("GPUSHUFFLE_FUZZ_SECONDS").map_or(0, |text| text.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds);
    let context = Context::builder(Device::cpu()).threads(1).build().unwrap();
    let (mut refused, mut accepted) = (0u64, 0u64);
    for seed in (0..).take_while(|&seed| seed < 100 || Instant::now() < end) {
        let rng = &mut Rng::with_seed(seed);
        let (partitioner, packed) = random_case(rng, &context);
        for round in 0..100 {
            let (mut bytes, mut index) = (bytes_of(&packed), packed.index_bytes().unwrap());
            if round % 10 == 0 {
                damage(rng, &mut index);
                // SAFETY: nothing is unpacked from the result, so `assemble` allows any index.
                let assembled =
                    unsafe { partitioner.assemble(&index, packed.data().clone(), None) };
                let parts = assembled.map_or(Vec::new(), |packed| packed.parts(..).unwrap());
                assert!(
                    parts.iter().all(|part| part.byte_range().end <= bytes.len()),
                    "seed {seed}"
                );
            }
            damage(rng, &mut bytes);
            match partitioner.decode(&bytes).and_then(|packed| rows_of(&partitioner, &packed)) {
                Err(Error::InvalidPacked { .. } | Error::OffsetOverflow { .. }) => refused += 1,
                Err(error) => panic!("seed {seed}: {error}"),
                Ok(batch) => {
                    let invalid = batch
                        .columns()
                        .iter()
                        .find_map(|column| column.to_data().validate_full().err());
                    assert!(invalid.is_none(), "seed {seed}: {invalid:?}");
                    accepted += 1;
                }
            }
        }
    }
    println!("{refused} refused, {accepted} accepted");
    assert!(refused > 1000 && accepted > 1000);
}

#[test]
fn dictionaries_travel_beside_the_bytes_whole_or_damaged() {
    let context = Context::builder(Device::cpu()).threads(1).build().unwrap();
    let mut refused = 0;
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let values = random::data_type(rng, random::Kinds::Any, 2);
        let field = Field::new_dictionary("", DataType::Int16, values, true);
        let schema = Arc::new(Schema::new(vec![field]));
        let new = || Partitioner::new(&context, schema.clone(), &Partitioning::single()).unwrap();
        let (sender, receiver, third) = (new(), new(), new());
        let [sent, own, other] = [9; 3].map(|rows| random::batch(rng, &schema, rows));
        receiver.pack(&own).unwrap();
        third.pack(&other).unwrap();
        let bytes = bytes_of(&sender.pack(&sent).unwrap()[0]);

        let translation = receiver.merge_dictionaries(&sender.dictionary_bytes().unwrap()).unwrap();
        let packed = receiver.decode_with(&bytes, &translation).unwrap();
        for partitioner in [&receiver, &third] {
            oracle::assert_same(
                &rows_of(partitioner, &packed).unwrap(),
                &sent,
                &format!("seed {seed}"),
            );
        }
        assert!(matches!(
            third.decode_with(&bytes, &translation),
            Err(Error::InvalidPacked { .. })
        ));

        for _ in 0..30 {
            let (receiver, mut dictionaries) = (new(), sender.dictionary_bytes().unwrap());
            damage(rng, &mut dictionaries);
            let packed = receiver
                .merge_dictionaries(&dictionaries)
                .and_then(|t| receiver.decode_with(&bytes, &t));
            match packed.and_then(|packed| rows_of(&receiver, &packed)) {
                Ok(batch) => batch.column(0).to_data().validate_full().unwrap(),
                Err(Error::InvalidPacked { .. }) => refused += 1,
                Err(error) => panic!("seed {seed}: {error}"),
            }
        }
    }
    assert!(refused > 500);
}
