//! Exchanges of parcels, what they count, and how they fail.

mod common;

use std::sync::Arc;
use std::time::Duration;

use common::{TIME_LIMIT, on_every_job, on_every_job_with, pattern, wait_for};
use gpushuffle_comm::{Communicator, Error, Exchange, Parcel, Rank};
use gpushuffle_memory::{Spillable, Tier};

fn others(own: &Communicator) -> Vec<Rank> {
    (0..own.size() as u32).map(Rank).filter(|&rank| rank != own.rank()).collect()
}

fn stored_in(tier: Tier, own: &Communicator, bytes: &[u8]) -> Option<Arc<Spillable>> {
    let buffer = own.context().upload(bytes.len(), &[(0, bytes)]).unwrap();
    let data = own.context().spillable(buffer).unwrap();
    data.spill(tier).unwrap();
    Some(Arc::new(data))
}

fn bytes_of(parcel: &Parcel) -> Vec<u8> {
    let Some(data) = &parcel.data else { return Vec::new() };
    let mut bytes = vec![0; data.len()];
    data.read(0, &mut bytes).unwrap();
    bytes
}

fn complete(exchange: &Exchange) -> Vec<Parcel> {
    exchange.finish();
    exchange.wait(TIME_LIMIT).unwrap();
    exchange.take_parcels()
}

/// Sends every other rank these parcels, and checks those that come back.
fn exchange_and_check(own: &Communicator, parcels: &[(Tier, usize)]) -> Vec<Parcel> {
    let bytes = |from: Rank, to: Rank, index: usize| {
        pattern(parcels[index].1, (index * own.size() + from.index()) * own.size() + to.index())
    };
    let all = Vec::from_iter(
        others(own).into_iter().flat_map(|peer| (0..parcels.len()).map(move |index| (peer, index))),
    );
    let exchange = own.exchange(0, []);
    for &(to, index) in &all {
        let data = stored_in(parcels[index].0, own, &bytes(own.rank(), to, index));
        exchange.send(to, index.to_le_bytes().into(), data).unwrap();
    }
    let received = complete(&exchange);
    assert_eq!((received.len(), exchange.parcels_sent()), (all.len(), all.len() as u64));
    for (parcel, (from, index)) in received.iter().zip(all) {
        assert_eq!((parcel.source, &parcel.label[..]), (from, &index.to_le_bytes()[..]));
        assert!(bytes_of(parcel) == bytes(from, own.rank(), index), "{index} from rank {from}");
    }
    received
}

#[test]
fn parcels_from_every_tier_arrive_in_order() {
    on_every_job(3, |own| {
        let in_every_tier = |len| [Tier::Device, Tier::Host, Tier::Disk].map(|tier| (tier, len));
        exchange_and_check(&own, [1, 0, 4097, 17, (1 << 20) + 3].map(in_every_tier).as_flattened());
    });
}

#[test]
fn a_full_device_receives_into_lower_tiers() {
    on_every_job_with(
        2,
        |builder| builder.device_limit(16usize << 20).host_limit(64usize << 20),
        |own| {
            let parcels = [(Tier::Device, (3 << 20) + 1), (Tier::Disk, (5 << 20) + 7)].repeat(3);
            let received = exchange_and_check(&own, &parcels);
            assert!(received.iter().flat_map(|p| &p.data).any(|data| data.tier() != Tier::Device));
            assert!(own.context().usage(Tier::Device).peak_held_bytes <= 16 << 20);
        },
    );
}

#[test]
fn a_large_label_crosses_both_ways() {
    on_every_job(2, |own| {
        let (exchange, peer) = (own.exchange(0, []), others(&own)[0]);
        exchange.send(peer, pattern(12 << 20, peer.index()), None).unwrap();
        assert!(complete(&exchange)[0].label == pattern(12 << 20, own.rank().index()));
    });
}

#[test]
fn traffic_counts_the_payload_of_each_pair() {
    on_every_job(3, |own| {
        let len =
            |from: Rank, to: Rank| if from < to { 1000 * from.index() + to.index() } else { 0 };
        let exchange = own.exchange(0, []);
        for peer in others(&own) {
            for tier in [Tier::Device, Tier::Host] {
                let data = stored_in(tier, &own, &vec![1; len(own.rank(), peer)]);
                exchange.send(peer, b"not counted".into(), data).unwrap();
            }
        }
        complete(&exchange);
        assert_eq!(Vec::from_iter(own.traffic().iter().map(|pair| pair.peer)), others(&own));
        for pair in own.traffic() {
            assert_eq!(pair.bytes_sent, 2 * len(own.rank(), pair.peer) as u64);
            assert_eq!(pair.bytes_received, 2 * len(pair.peer, own.rank()) as u64);
            assert_eq!(pair.time_sending.is_zero(), pair.bytes_sent == 0);
            assert_eq!(pair.send_bandwidth() > 0.0, pair.bytes_sent > 0);
            assert_eq!(pair.receive_bandwidth() > 0.0, pair.bytes_received > 0);
        }
    });
}

#[test]
fn exchanges_opened_in_opposite_orders_do_not_mix() {
    on_every_job(2, |own| {
        let ids = if own.rank() == Rank::ROOT { [1, 2] } else { [2, 1] };
        let exchanges = ids.map(|id| {
            let exchange = own.exchange(id, []);
            let data = stored_in(Tier::Device, &own, &[id as u8; 100]);
            exchange.send(others(&own)[0], Vec::new(), data).unwrap();
            exchange.finish();
            exchange
        });
        for (id, exchange) in ids.into_iter().zip(&exchanges) {
            assert_eq!(Vec::from_iter(complete(exchange).iter().map(bytes_of)), [[id as u8; 100]]);
        }
    });
}

#[test]
fn a_wait_that_times_out_and_refused_sends_change_nothing() {
    on_every_job(2, |own| {
        let (exchange, peer) = (own.exchange(0, []), others(&own)[0]);
        let is_refused = |to, data| {
            matches!(exchange.send(to, Vec::new(), data), Err(Error::InvalidArgument { .. }))
        };
        let foreign = Arc::new(common::cpu().spillable_on_host(b"bytes").unwrap());
        assert!(is_refused(own.rank(), None) && is_refused(Rank(2), None));
        assert!(is_refused(peer, Some(foreign)));
        assert!(matches!(exchange.wait(Duration::from_millis(5)), Err(Error::Timeout { .. })));
        assert!(complete(&exchange).is_empty());
        assert!(is_refused(peer, None));
    });
}

#[test]
fn a_dropped_exchange_names_its_rank_and_the_communicator_goes_on() {
    on_every_job(3, |own| {
        let exchange = own.exchange(0, []);
        let data = stored_in(Tier::Device, &own, &vec![7; 1 << 20]);
        for peer in others(&own).repeat(10) {
            exchange.send(peer, Vec::new(), data.clone()).unwrap();
        }
        own.barrier().unwrap();
        if own.rank() != Rank(1) {
            exchange.finish();
            let outcome = exchange.wait(TIME_LIMIT);
            assert!(matches!(outcome, Err(Error::PeerFailed { rank: Rank(1), .. })), "{outcome:?}");
        }
        drop(exchange);
        exchange_and_check(&own, &[(Tier::Device, 1000)]);
    });
}

#[test]
fn a_rank_that_leaves_is_named_by_all_the_others() {
    fn leave<const LEAVER: u32>(own: Communicator) {
        own.barrier().unwrap();
        if own.rank() == Rank(LEAVER) {
            return;
        }
        for outcome in [own.barrier(), own.check(), own.exchange(0, []).wait(TIME_LIMIT)] {
            let Err(Error::PeerLost { rank, message }) = outcome else { panic!("{outcome:?}") };
            assert_eq!((rank, &*message), (Rank(LEAVER), "it has left the job"));
        }
    }
    on_every_job(4, leave::<0>);
    on_every_job(4, leave::<2>);
}

#[test]
fn leaving_gives_all_memory_back() {
    on_every_job(2, |own| {
        exchange_and_check(&own, &[(Tier::Device, 100_000), (Tier::Host, 100_000)]);
        let context = own.context().clone();
        drop(own);
        for tier in [Tier::Device, Tier::Host] {
            wait_for("the memory", || context.usage(tier).counters.current_bytes == 0);
        }
    });
}
