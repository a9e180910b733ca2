//! Mutates frames, for the fuzzer.

use fastrand::Rng;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::net::frames;
use crate::protocol::message::{MAX_MESSAGE_BYTES, Message};

const HEADER_BYTES: usize = 4;
const CORPUS_FRAMES: usize = 64;
const TRIES_PER_MUTANT: usize = 16;
/// Every rank passes a failure on, so endless mutated failures would cause endless messages.
const MAX_MUTANTS_SENT: u64 = 32;

pub(super) struct Mutator {
    pub(super) rng: Rng,
    /// Recent frames, to replay and to splice from.
    corpus: Vec<Vec<u8>>,
    /// About one frame in this many is mutated.
    pub(super) frames_per_mutant: u32,
    pub(super) frames_parsed: u64,
    pub(super) mutants_sent: u64,
}

impl Mutator {
    pub(super) fn new(rng: Rng) -> Self {
        Mutator { rng, corpus: Vec::new(), frames_per_mutant: 1, frames_parsed: 0, mutants_sent: 0 }
    }

    /// The frames to send in place of this one. All of them decode.
    pub(super) fn corrupt(&mut self, frame: Vec<u8>) -> Vec<Vec<u8>> {
        self.add_to_corpus(&frame);
        if self.mutants_sent == MAX_MUTANTS_SENT || self.rng.u32(..self.frames_per_mutant) > 0 {
            return vec![frame];
        }
        let original =
            if self.rng.u8(..4) == 0 { self.random_recent_frame() } else { frame.clone() };
        let mutants =
            (0..TRIES_PER_MUTANT).filter_map(|_| self.decoding_mutant::<Message>(&original));
        let mutant = mutants.last().filter(|_| self.rng.u8(..8) > 0).unwrap_or(original);
        self.mutants_sent += 1;
        match self.rng.u8(..4) {
            0 => vec![frame, mutant],
            1 => vec![mutant, frame],
            _ => vec![mutant],
        }
    }

    /// Mutates a frame, and returns the part of it that decodes, if any does.
    pub(super) fn decoding_mutant<T: Serialize + DeserializeOwned>(
        &mut self,
        frame: &[u8],
    ) -> Option<Vec<u8>> {
        let mut mutant = self.mutate(frame);
        self.frames_parsed += 1;
        let (value, len) = frames::parse::<T>(&mutant, MAX_MESSAGE_BYTES).ok()??;
        assert!(frames::parse::<T>(&mutant, len - HEADER_BYTES - 1).is_err(), "over the limit");
        let encoded = encode(&value);
        let (again, _) = frames::parse::<T>(&encoded, MAX_MESSAGE_BYTES).unwrap().unwrap();
        assert_eq!(encode(&again), encoded, "{mutant:?} does not survive a round trip");
        mutant.truncate(len);
        Some(mutant)
    }

    fn mutate(&mut self, frame: &[u8]) -> Vec<u8> {
        let mut body = frame[HEADER_BYTES..].to_vec();
        for _ in 0..self.rng.u8(1..=3) {
            self.mutate_once(&mut body);
        }
        let len = match self.rng.u8(..32) {
            0 => self.rng.u32(..) >> self.rng.u32(..32),
            _ => body.len() as u32,
        };
        [&len.to_le_bytes()[..], &body].concat()
    }

    fn mutate_once(&mut self, body: &mut Vec<u8>) {
        if body.is_empty() {
            return body.push(self.rng.u8(..));
        }
        // Numbers come before labels and texts.
        let reach = if self.rng.bool() { body.len().min(24) } else { body.len() };
        let at = self.rng.usize(..reach);
        match self.rng.u8(..9) {
            0 => body[at] ^= 1 << self.rng.u8(..8),
            1 => body[at] = body[at].wrapping_add(1),
            2 => body[at] = body[at].wrapping_sub(1),
            3 => body[at] = self.rng.u8(..14),
            4 => body.insert(at, self.rng.u8(..)),
            5 => body.truncate(at),
            6 => {
                let other = self.random_recent_frame();
                body.truncate(at);
                body.extend(&other[self.rng.usize(HEADER_BYTES..=other.len())..]);
            }
            _ => {
                let len =
                    body[at..].iter().position(|byte| *byte < 0x80).map_or(1, |last| last + 1);
                let number = (u64::MAX >> self.rng.u32(..64)).wrapping_add(self.rng.u64(..2));
                body.splice(at..at + len, postcard::to_stdvec(&number).unwrap());
            }
        }
    }

    pub(super) fn add_to_corpus(&mut self, frame: &[u8]) {
        if self.corpus.len() == CORPUS_FRAMES {
            self.corpus.swap_remove(self.rng.usize(..CORPUS_FRAMES));
        }
        self.corpus.push(frame.to_vec());
    }

    pub(super) fn clear_corpus(&mut self) {
        self.corpus.clear();
    }

    fn random_recent_frame(&mut self) -> Vec<u8> {
        self.corpus[self.rng.usize(..self.corpus.len())].clone()
    }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut frame = Vec::new();
    frames::append(&mut frame, value);
    frame
}
