//! Orders of events that are too rare to leave to the simulator's default seeds.

use super::message::Channel;
use super::*;

const KEY: ExchangeKey = ExchangeKey { channel: Channel::Id(0), generation: 0 };

/// Rank 1 of 3, with an exchange that all have opened.
fn protocol() -> Protocol {
    let mut protocol = Protocol::new(Settings {
        rank: Rank(1),
        size: 3,
        timeout: Duration::from_secs(5),
        quota: 0,
        send_slots: Vec::new(),
        receive_slots: Vec::new(),
    });
    protocol.handle(Input::Open(KEY, Terms::new()));
    let Some(Output::Message(_, open)) = protocol.poll() else { panic!("it has not opened") };
    for peer in [Rank(0), Rank(2)] {
        protocol.handle(Input::Message(peer, open.clone()));
    }
    protocol
}

fn blamed_rank(protocol: &mut Protocol) -> Option<Rank> {
    std::iter::from_fn(|| protocol.poll()).find_map(|output| match output {
        Output::Resolved(_, Err(Error::PeerLost { rank, .. })) => Some(rank),
        _ => None,
    })
}

#[test]
fn a_rank_that_left_after_completing_is_not_blamed_for_one_that_died() {
    let mut protocol = protocol();
    protocol.handle(Input::Finish(KEY));
    for peer in [Rank(0), Rank(2)] {
        protocol.handle(Input::Message(peer, Message::Finish { key: KEY }));
    }
    protocol.handle(Input::Message(Rank(0), Message::Done { key: KEY }));
    protocol.handle(Input::Disconnected(Rank(0), "it has left".into()));
    assert_eq!(blamed_rank(&mut protocol), None);
    protocol.handle(Input::Disconnected(Rank(2), "it has died".into()));
    assert_eq!(blamed_rank(&mut protocol), Some(Rank(2)));
}

#[test]
fn an_empty_round_is_refused() {
    let mut protocol = protocol();
    protocol.handle(Input::Message(Rank::ROOT, Message::Round(Vec::new())));
    assert_eq!(blamed_rank(&mut protocol), Some(Rank::ROOT));
}

#[test]
fn an_offer_of_more_than_a_tebibyte_is_refused() {
    let mut protocol = protocol();
    let offer = Message::Offer { key: KEY, parcel: 0, len: (1 << 40) + 1, label: Vec::new() };
    protocol.handle(Input::Message(Rank(2), offer));
    assert_eq!(blamed_rank(&mut protocol), Some(Rank(2)));
}

#[test]
fn a_parcel_id_cannot_be_used_again_while_its_memory_is_being_allocated() {
    let (mut protocol, next) = (protocol(), ExchangeKey { generation: 1, ..KEY });
    let offer = |key, len| Message::Offer { key, parcel: 0, len, label: Vec::new() };
    protocol.handle(Input::Open(next, Terms::new()));
    protocol.handle(Input::Message(Rank(2), offer(KEY, 1)));
    protocol.handle(Input::Abandon(KEY, Error::Cancelled { rank: Rank(1) }));
    protocol.handle(Input::Message(Rank(2), offer(next, 1 << 20)));
    assert_eq!(blamed_rank(&mut protocol), Some(Rank(2)));
}
