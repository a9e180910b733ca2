// Written by record_rust.py from a release. If a line stops compiling, a released item is missing
// or has changed: mend the item, and leave this file as it is.
#![allow(warnings, unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]
use gpushuffle::{comm as gpushuffle_comm, memory as gpushuffle_memory, partition as gpushuffle_partition};
use std::{fmt::{Debug, Display}, hash::Hash, panic::{RefUnwindSafe, UnwindSafe}};
fn _0(a: &gpushuffle::Message) { if let gpushuffle::Message { source: b, .. } = a { let _: *const gpushuffle_comm::Rank = b; } }
fn _1(a: &gpushuffle::Message) { if let gpushuffle::Message { label: b, .. } = a { let _: *const Vec<u8> = b; } }
fn _2(a: &gpushuffle::Message) { if let gpushuffle::Message { data: b, .. } = a { let _: *const std::sync::Arc<gpushuffle_memory::Spillable> = b; } }
fn _3(f0: gpushuffle_memory::Error) -> gpushuffle::Error { gpushuffle::Error::Memory(f0) }
fn _4(f0: gpushuffle_partition::Error) -> gpushuffle::Error { gpushuffle::Error::Partition(f0) }
fn _5(f0: gpushuffle_comm::Error) -> gpushuffle::Error { gpushuffle::Error::Comm(f0) }
fn _6(rank: gpushuffle_comm::Rank) -> gpushuffle::Error { gpushuffle::Error::Cancelled { rank } }
fn _7(partition: gpushuffle_partition::PartitionId, owner: gpushuffle_comm::Rank) -> gpushuffle::Error { gpushuffle::Error::NotOwned { partition, owner } }
fn _8() -> gpushuffle::Error { gpushuffle::Error::InsertAfterFinish }
fn _9() -> gpushuffle::Error { gpushuffle::Error::StillInserting }
fn _10(partition: gpushuffle_partition::PartitionId, count: usize) -> gpushuffle::Error { gpushuffle::Error::NoSuchPartition { partition, count } }
fn _11(partition: gpushuffle_partition::PartitionId) -> gpushuffle::Error { gpushuffle::Error::AlreadyExtracted { partition } }
fn _12(waited: std::time::Duration) -> gpushuffle::Error { gpushuffle::Error::Timeout { waited } }
fn _13() -> gpushuffle::Error { gpushuffle::Error::ShutDown }
fn _14<T, E>(a: gpushuffle::Result<T, E>) -> std::result::Result<T, E> { a }
use gpushuffle::comm as _;
fn _15(a: gpushuffle::Communicator) -> gpushuffle_comm::Communicator { a }
fn _16(a: gpushuffle::Rank) -> gpushuffle_comm::Rank { a }
use gpushuffle::memory as _;
fn _17(a: gpushuffle::Context) -> gpushuffle_memory::Context { a }
fn _18(a: gpushuffle::Device) -> gpushuffle_memory::Device { a }
fn _19(a: gpushuffle::ErrorKind) -> gpushuffle_memory::ErrorKind { a }
fn _20(a: gpushuffle::Size) -> gpushuffle_memory::Size { a }
use gpushuffle::partition as _;
fn _21(a: gpushuffle::PartitionId) -> gpushuffle_partition::PartitionId { a }
fn _22(a: gpushuffle::Partitioning) -> gpushuffle_partition::Partitioning { a }
fn _23(a: gpushuffle::Rows) -> gpushuffle_partition::Rows { a }
fn _24(a: gpushuffle::Table) -> gpushuffle_partition::Table { a }
fn _25(a: &gpushuffle::PartitionSize) { if let gpushuffle::PartitionSize { rows: b, .. } = a { let _: *const usize = b; } }
fn _26(a: &gpushuffle::PartitionSize) { if let gpushuffle::PartitionSize { bytes: b, .. } = a { let _: *const usize = b; } }
use gpushuffle::arrow_array as _;
use gpushuffle::arrow_schema as _;
fn _27(a: &gpushuffle_memory::Context, b: usize) -> gpushuffle::Result<gpushuffle::ByteShuffler> { gpushuffle::ByteShuffler::new(a, b) }
fn _28(a: &gpushuffle_comm::Communicator, b: u64, c: usize, d: gpushuffle_partition::Ownership) -> gpushuffle::Result<gpushuffle::ByteShuffler> { gpushuffle::ByteShuffler::across(a, b, c, d) }
fn _29<'s>(a: &'s gpushuffle::ByteShuffler) -> impl std::iter::ExactSizeIterator<Item = gpushuffle_partition::PartitionId> + use<> { gpushuffle::ByteShuffler::partitions(a) }
fn _30(a: &gpushuffle::ByteShuffler, b: gpushuffle_partition::PartitionId, c: &[u8], d: std::sync::Arc<gpushuffle_memory::Spillable>) -> gpushuffle::Result<()> { gpushuffle::ByteShuffler::insert(a, b, c, d) }
fn _31(a: &gpushuffle::ByteShuffler) -> gpushuffle::Result<()> { gpushuffle::ByteShuffler::finish_inserting(a) }
fn _32(a: &gpushuffle::ByteShuffler, b: std::time::Duration) -> gpushuffle::Result<()> { gpushuffle::ByteShuffler::wait(a, b) }
fn _33(a: &gpushuffle::ByteShuffler, b: gpushuffle_partition::PartitionId) -> gpushuffle::Result<Vec<gpushuffle::Message>> { gpushuffle::ByteShuffler::extract(a, b) }
fn _34(a: &gpushuffle::ByteShuffler) -> gpushuffle::Result<Option<(gpushuffle_partition::PartitionId, Vec<gpushuffle::Message>)>> { gpushuffle::ByteShuffler::extract_any(a) }
fn _35(a: &gpushuffle::ByteShuffler) -> bool { gpushuffle::ByteShuffler::is_drained(a) }
fn _36(a: &gpushuffle::ByteShuffler) { gpushuffle::ByteShuffler::shut_down(a) }
fn _37(a: &gpushuffle::ByteShuffler) { gpushuffle::ByteShuffler::cancel(a) }
fn _38(a: &gpushuffle::Error) -> gpushuffle_memory::ErrorKind { gpushuffle::Error::kind(a) }
fn _39(a: &gpushuffle::Error) -> Option<gpushuffle_comm::Rank> { gpushuffle::Error::rank(a) }
fn _40(a: &gpushuffle::Error) -> bool { gpushuffle::Error::is_out_of_memory(a) }
fn _41(a: &gpushuffle_memory::Context, b: arrow_schema::SchemaRef, c: &gpushuffle_partition::Partitioning) -> gpushuffle::Result<gpushuffle::Shuffler> { gpushuffle::Shuffler::new(a, b, c) }
fn _42(a: &gpushuffle_comm::Communicator, b: u64, c: arrow_schema::SchemaRef, d: &gpushuffle_partition::Partitioning) -> gpushuffle::Result<gpushuffle::Shuffler> { gpushuffle::Shuffler::across(a, b, c, d) }
fn _43(a: &gpushuffle_comm::Communicator, b: u64, c: arrow_schema::SchemaRef) -> gpushuffle::Result<gpushuffle::Shuffler> { gpushuffle::Shuffler::all_gather(a, b, c) }
fn _44<'s>(a: &'s gpushuffle::Shuffler) -> &'s arrow_schema::SchemaRef { gpushuffle::Shuffler::schema(a) }
fn _45<'s>(a: &'s gpushuffle::Shuffler) -> impl std::iter::ExactSizeIterator<Item = gpushuffle_partition::PartitionId> + use<> { gpushuffle::Shuffler::partitions(a) }
fn _46<'a>(a: &gpushuffle::Shuffler, b: impl Into<gpushuffle_partition::Rows<'a>>) -> gpushuffle::Result<()> { gpushuffle::Shuffler::insert(a, b) }
fn _47<'a>(a: &gpushuffle::Shuffler, b: impl Into<gpushuffle_partition::Rows<'a>>, c: &[usize]) -> gpushuffle::Result<()> { gpushuffle::Shuffler::insert_split(a, b, c) }
fn _48(a: &gpushuffle::Shuffler) -> gpushuffle::Result<()> { gpushuffle::Shuffler::finish_inserting(a) }
fn _49(a: &gpushuffle::Shuffler, b: std::time::Duration) -> gpushuffle::Result<()> { gpushuffle::Shuffler::wait(a, b) }
fn _50(a: &gpushuffle::Shuffler, b: gpushuffle_partition::PartitionId) -> gpushuffle::Result<gpushuffle::PartitionSize> { gpushuffle::Shuffler::size(a, b) }
fn _51<T>(a: &gpushuffle::Shuffler, b: gpushuffle_partition::PartitionId) -> gpushuffle::Result<T> where T: gpushuffle::TableForm { gpushuffle::Shuffler::extract::<T>(a, b) }
fn _52<T>(a: &gpushuffle::Shuffler) -> gpushuffle::Result<Option<(gpushuffle_partition::PartitionId, T)>> where T: gpushuffle::TableForm { gpushuffle::Shuffler::extract_any::<T>(a) }
fn _53<T>(a: &gpushuffle::Shuffler, b: gpushuffle_partition::PartitionId, c: usize) -> gpushuffle::Result<Option<T>> where T: gpushuffle::TableForm { gpushuffle::Shuffler::extract_piece::<T>(a, b, c) }
fn _54<T>(a: &gpushuffle::Shuffler) -> gpushuffle::Result<T> where T: gpushuffle::TableForm { gpushuffle::Shuffler::empty_table::<T>(a) }
fn _55(a: &gpushuffle::Shuffler) -> bool { gpushuffle::Shuffler::is_drained(a) }
fn _56(a: &gpushuffle::Shuffler) { gpushuffle::Shuffler::shut_down(a) }
fn _57(a: &gpushuffle::Shuffler) { gpushuffle::Shuffler::cancel(a) }
fn _58() { fn is<X>() where X: ?Sized + gpushuffle::TableForm {} is::<arrow_array::RecordBatch>() }
fn _59() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle::ByteShuffler>() }
fn _60() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + Debug + std::error::Error + Display + From<gpushuffle_memory::Error> + From<gpushuffle_partition::Error> + From<gpushuffle_comm::Error> {} is::<gpushuffle::Error>() }
fn _61() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle::Message>() }
fn _62() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq {} is::<gpushuffle::PartitionSize>() }
fn _63() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle::Shuffler>() }
fn _64() { fn is<X>() where X: ?Sized + gpushuffle::TableForm {} is::<gpushuffle_partition::Table>() }
fn _65() { fn is<X>() where X: ?Sized + gpushuffle::TableForm {} is::<gpushuffle_partition::ffi::ArrowDeviceArray>() }
fn _66(a: &gpushuffle_comm::Traffic) { if let gpushuffle_comm::Traffic { peer: b, .. } = a { let _: *const gpushuffle_comm::Rank = b; } }
fn _67(a: &gpushuffle_comm::Traffic) { if let gpushuffle_comm::Traffic { bytes_sent: b, .. } = a { let _: *const u64 = b; } }
fn _68(a: &gpushuffle_comm::Traffic) { if let gpushuffle_comm::Traffic { bytes_received: b, .. } = a { let _: *const u64 = b; } }
fn _69(a: &gpushuffle_comm::Traffic) { if let gpushuffle_comm::Traffic { time_sending: b, .. } = a { let _: *const std::time::Duration = b; } }
fn _70(a: &gpushuffle_comm::Traffic) { if let gpushuffle_comm::Traffic { time_receiving: b, .. } = a { let _: *const std::time::Duration = b; } }
fn _71(f0: gpushuffle_memory::Error) -> gpushuffle_comm::Error { gpushuffle_comm::Error::Memory(f0) }
fn _72(rank: gpushuffle_comm::Rank, message: String) -> gpushuffle_comm::Error { gpushuffle_comm::Error::PeerOutOfMemory { rank, message } }
fn _73(rank: gpushuffle_comm::Rank, message: String) -> gpushuffle_comm::Error { gpushuffle_comm::Error::PeerFailed { rank, message } }
fn _74(rank: gpushuffle_comm::Rank, message: String) -> gpushuffle_comm::Error { gpushuffle_comm::Error::PeerLost { rank, message } }
fn _75(rank: gpushuffle_comm::Rank) -> gpushuffle_comm::Error { gpushuffle_comm::Error::Cancelled { rank } }
fn _76(difference: String) -> gpushuffle_comm::Error { gpushuffle_comm::Error::Mismatch { difference } }
fn _77(message: String) -> gpushuffle_comm::Error { gpushuffle_comm::Error::Transport { message } }
fn _78(code: i32, message: String) -> gpushuffle_comm::Error { gpushuffle_comm::Error::Nccl { code, message } }
fn _79(message: String) -> gpushuffle_comm::Error { gpushuffle_comm::Error::NoNccl { message } }
fn _80(message: String) -> gpushuffle_comm::Error { gpushuffle_comm::Error::Join { message } }
fn _81(ranks: Vec<gpushuffle_comm::Rank>, waited: std::time::Duration) -> gpushuffle_comm::Error { gpushuffle_comm::Error::MissingRanks { ranks, waited } }
fn _82(waited: std::time::Duration) -> gpushuffle_comm::Error { gpushuffle_comm::Error::Timeout { waited } }
fn _83(message: String) -> gpushuffle_comm::Error { gpushuffle_comm::Error::InvalidArgument { message } }
fn _84<T, E>(a: gpushuffle_comm::Result<T, E>) -> std::result::Result<T, E> { a }
fn _85(a: &gpushuffle_comm::Parcel) { if let gpushuffle_comm::Parcel { source: b, .. } = a { let _: *const gpushuffle_comm::Rank = b; } }
fn _86(a: &gpushuffle_comm::Parcel) { if let gpushuffle_comm::Parcel { label: b, .. } = a { let _: *const Vec<u8> = b; } }
fn _87(a: &gpushuffle_comm::Parcel) { if let gpushuffle_comm::Parcel { data: b, .. } = a { let _: *const Option<std::sync::Arc<gpushuffle_memory::Spillable>> = b; } }
fn _88(a: &gpushuffle_comm::Launch) { if let gpushuffle_comm::Launch { rank: b, .. } = a { let _: *const gpushuffle_comm::Rank = b; } }
fn _89(a: &gpushuffle_comm::Launch) { if let gpushuffle_comm::Launch { size: b, .. } = a { let _: *const usize = b; } }
fn _90(a: &gpushuffle_comm::Launch) { if let gpushuffle_comm::Launch { local_rank: b, .. } = a { let _: *const usize = b; } }
fn _91(a: &gpushuffle_comm::Launch) { if let gpushuffle_comm::Launch { local_size: b, .. } = a { let _: *const usize = b; } }
fn _92(a: &gpushuffle_comm::Launch) { if let gpushuffle_comm::Launch { rendezvous: b, .. } = a { let _: *const Option<std::path::PathBuf> = b; } }
fn _93(f0: u32) -> gpushuffle_comm::Rank { gpushuffle_comm::Rank(f0) }
fn _94(a: &gpushuffle_comm::NcclInfo) { if let gpushuffle_comm::NcclInfo { version: b, .. } = a { let _: *const (u32, u32, u32) = b; } }
fn _95(a: &gpushuffle_comm::NcclInfo) { if let gpushuffle_comm::NcclInfo { path: b, .. } = a { let _: *const std::path::PathBuf = b; } }
fn _96() -> gpushuffle_comm::TransportKind { gpushuffle_comm::TransportKind::Nccl }
fn _97() -> gpushuffle_comm::TransportKind { gpushuffle_comm::TransportKind::Tcp }
fn _98() -> gpushuffle_comm::TransportKind { gpushuffle_comm::TransportKind::InProcess }
fn _99() -> gpushuffle_comm::Result<gpushuffle_comm::NcclInfo> { gpushuffle_comm::nccl_info() }
fn _100(a: &gpushuffle_comm::Communicator) -> gpushuffle_comm::Result<()> { gpushuffle_comm::Communicator::barrier(a) }
fn _101(a: &gpushuffle_comm::Communicator, b: gpushuffle_comm::Rank, c: &[u8]) -> gpushuffle_comm::Result<Vec<u8>> { gpushuffle_comm::Communicator::broadcast(a, b, c) }
fn _102(a: &gpushuffle_comm::Communicator, b: &[u8]) -> gpushuffle_comm::Result<Vec<Vec<u8>>> { gpushuffle_comm::Communicator::all_gather(a, b) }
fn _103(a: &[gpushuffle_memory::Context]) -> gpushuffle_comm::Result<Vec<gpushuffle_comm::Communicator>> { gpushuffle_comm::Communicator::in_process(a) }
fn _104(a: &gpushuffle_comm::Communicator) -> gpushuffle_comm::Rank { gpushuffle_comm::Communicator::rank(a) }
fn _105(a: &gpushuffle_comm::Communicator) -> usize { gpushuffle_comm::Communicator::size(a) }
fn _106<'s>(a: &'s gpushuffle_comm::Communicator) -> &'s gpushuffle_memory::Context { gpushuffle_comm::Communicator::context(a) }
fn _107(a: &gpushuffle_comm::Communicator) -> gpushuffle_comm::TransportKind { gpushuffle_comm::Communicator::transport(a) }
fn _108(a: &gpushuffle_comm::Communicator) -> std::time::Duration { gpushuffle_comm::Communicator::timeout(a) }
fn _109(a: &gpushuffle_comm::Communicator) -> Option<usize> { gpushuffle_comm::Communicator::least_capacity(a) }
fn _110(a: &gpushuffle_comm::Communicator) -> Vec<gpushuffle_comm::Traffic> { gpushuffle_comm::Communicator::traffic(a) }
fn _111(a: &gpushuffle_comm::Communicator) -> gpushuffle_comm::Result<()> { gpushuffle_comm::Communicator::check(a) }
fn _112(a: &gpushuffle_comm::Communicator) { gpushuffle_comm::Communicator::leave(a) }
fn _113(a: &gpushuffle_comm::Communicator, b: u64, c: impl IntoIterator<Item = (String, String)>) -> gpushuffle_comm::Exchange { gpushuffle_comm::Communicator::exchange(a, b, c) }
fn _114(a: &gpushuffle_comm::Traffic) -> f64 { gpushuffle_comm::Traffic::send_bandwidth(a) }
fn _115(a: &gpushuffle_comm::Traffic) -> f64 { gpushuffle_comm::Traffic::receive_bandwidth(a) }
fn _116(a: &gpushuffle_comm::Error) -> gpushuffle_memory::ErrorKind { gpushuffle_comm::Error::kind(a) }
fn _117(a: &gpushuffle_comm::Error) -> Option<gpushuffle_comm::Rank> { gpushuffle_comm::Error::rank(a) }
fn _118(a: &gpushuffle_comm::Error) -> bool { gpushuffle_comm::Error::is_out_of_memory(a) }
fn _119<'s>(a: &'s gpushuffle_comm::Exchange) -> &'s gpushuffle_comm::Communicator { gpushuffle_comm::Exchange::communicator(a) }
fn _120(a: &gpushuffle_comm::Exchange, b: gpushuffle_comm::Rank, c: Vec<u8>, d: Option<std::sync::Arc<gpushuffle_memory::Spillable>>) -> gpushuffle_comm::Result<()> { gpushuffle_comm::Exchange::send(a, b, c, d) }
fn _121(a: &gpushuffle_comm::Exchange) { gpushuffle_comm::Exchange::finish(a) }
fn _122(a: &gpushuffle_comm::Exchange, b: std::time::Duration) -> gpushuffle_comm::Result<()> { gpushuffle_comm::Exchange::wait(a, b) }
fn _123(a: &gpushuffle_comm::Exchange) -> gpushuffle_comm::Result<()> { gpushuffle_comm::Exchange::check(a) }
fn _124(a: &gpushuffle_comm::Exchange) -> Vec<gpushuffle_comm::Parcel> { gpushuffle_comm::Exchange::take_parcels(a) }
fn _125(a: &gpushuffle_comm::Exchange) -> u64 { gpushuffle_comm::Exchange::parcels_sent(a) }
fn _126(a: &gpushuffle_comm::Exchange, b: u64) -> gpushuffle_comm::Result<bool> { gpushuffle_comm::Exchange::wait_for_sends(a, b) }
fn _127(a: gpushuffle_comm::Exchange) { gpushuffle_comm::Exchange::detach(a) }
fn _128(a: &gpushuffle_comm::Exchange) { gpushuffle_comm::Exchange::cancel(a) }
fn _129(a: &gpushuffle_comm::Exchange, b: impl Display) { gpushuffle_comm::Exchange::fail(a, b) }
fn _130(a: &gpushuffle_comm::RootAddress) -> Vec<u8> { gpushuffle_comm::RootAddress::to_bytes(a) }
fn _131(a: &[u8]) -> gpushuffle_comm::Result<gpushuffle_comm::RootAddress> { gpushuffle_comm::RootAddress::from_bytes(a) }
fn _132(a: &gpushuffle_comm::RootAddress) -> std::net::SocketAddr { gpushuffle_comm::RootAddress::socket_address(a) }
fn _133(a: gpushuffle_comm::Rank, b: usize) -> gpushuffle_comm::Launch { gpushuffle_comm::Launch::new(a, b) }
fn _134() -> gpushuffle_comm::Result<Option<gpushuffle_comm::Launch>> { gpushuffle_comm::Launch::from_env() }
fn _135<'s>(a: &'s gpushuffle_comm::Root) -> &'s gpushuffle_comm::RootAddress { gpushuffle_comm::Root::address(a) }
fn _136(a: gpushuffle_comm::Root, b: &gpushuffle_memory::Context) -> gpushuffle_comm::Result<gpushuffle_comm::Communicator> { gpushuffle_comm::Root::accept(a, b) }
const _: usize = gpushuffle_comm::CommunicatorOptions::MAX_RANKS;
fn _137() -> gpushuffle_comm::CommunicatorOptions { gpushuffle_comm::CommunicatorOptions::new() }
fn _138(a: gpushuffle_comm::CommunicatorOptions, b: gpushuffle_comm::Rank) -> gpushuffle_comm::CommunicatorOptions { gpushuffle_comm::CommunicatorOptions::rank(a, b) }
fn _139(a: gpushuffle_comm::CommunicatorOptions, b: impl Into<String>) -> gpushuffle_comm::CommunicatorOptions { gpushuffle_comm::CommunicatorOptions::interface(a, b) }
fn _140(a: gpushuffle_comm::CommunicatorOptions, b: gpushuffle_comm::TransportKind) -> gpushuffle_comm::CommunicatorOptions { gpushuffle_comm::CommunicatorOptions::transport(a, b) }
fn _141(a: gpushuffle_comm::CommunicatorOptions, b: std::time::Duration) -> gpushuffle_comm::CommunicatorOptions { gpushuffle_comm::CommunicatorOptions::timeout(a, b) }
fn _142(a: gpushuffle_comm::CommunicatorOptions, b: std::time::Duration) -> gpushuffle_comm::CommunicatorOptions { gpushuffle_comm::CommunicatorOptions::join_timeout(a, b) }
fn _143(a: &gpushuffle_comm::CommunicatorOptions, b: usize) -> gpushuffle_comm::Result<gpushuffle_comm::Root> { gpushuffle_comm::CommunicatorOptions::listen(a, b) }
fn _144(a: &gpushuffle_comm::CommunicatorOptions, b: &gpushuffle_memory::Context, c: &gpushuffle_comm::RootAddress) -> gpushuffle_comm::Result<gpushuffle_comm::Communicator> { gpushuffle_comm::CommunicatorOptions::join(a, b, c) }
fn _145(a: &gpushuffle_comm::CommunicatorOptions, b: &gpushuffle_memory::Context, c: &gpushuffle_comm::Launch, d: impl AsRef<std::path::Path>) -> gpushuffle_comm::Result<gpushuffle_comm::Communicator> { gpushuffle_comm::CommunicatorOptions::join_launched(a, b, c, d) }
const _: gpushuffle_comm::Rank = gpushuffle_comm::Rank::ROOT;
fn _146(a: gpushuffle_comm::Rank) -> usize { gpushuffle_comm::Rank::index(a) }
fn _147() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + Debug {} is::<gpushuffle_comm::Communicator>() }
fn _148() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + Default {} is::<gpushuffle_comm::CommunicatorOptions>() }
fn _149() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + Debug + std::error::Error + Display + From<gpushuffle_memory::Error> {} is::<gpushuffle_comm::Error>() }
fn _150() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_comm::Exchange>() }
fn _151() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + PartialEq + Eq {} is::<gpushuffle_comm::Launch>() }
fn _152() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug {} is::<gpushuffle_comm::NcclInfo>() }
fn _153() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_comm::Parcel>() }
fn _154() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord + Hash + serde::Serialize + Display {} is::<gpushuffle_comm::Rank>() }
fn _155<'de>() { fn is<'de, X>() where X: ?Sized + serde::Deserialize<'de> {} is::<gpushuffle_comm::Rank>() }
fn _156() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug {} is::<gpushuffle_comm::Root>() }
fn _157() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + PartialEq + Eq + Debug {} is::<gpushuffle_comm::RootAddress>() }
fn _158() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug {} is::<gpushuffle_comm::Traffic>() }
fn _159() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq + serde::Serialize + Display {} is::<gpushuffle_comm::TransportKind>() }
fn _160<'de>() { fn is<'de, X>() where X: ?Sized + serde::Deserialize<'de> {} is::<gpushuffle_comm::TransportKind>() }
fn _161(f0: gpushuffle::Error) -> gpushuffle_files::Error { gpushuffle_files::Error::Shuffle(f0) }
fn _162(f0: gpushuffle_ops::Error) -> gpushuffle_files::Error { gpushuffle_files::Error::Operation(f0) }
fn _163(action: &'static str, path: std::path::PathBuf, cause: std::io::Error) -> gpushuffle_files::Error { gpushuffle_files::Error::Io { action, path, cause } }
fn _164(place: Option<std::path::PathBuf>) -> gpushuffle_files::Error { gpushuffle_files::Error::NoInput { place } }
fn _165(path: std::path::PathBuf) -> gpushuffle_files::Error { gpushuffle_files::Error::UnknownFormat { path } }
fn _166(path: std::path::PathBuf, reason: String) -> gpushuffle_files::Error { gpushuffle_files::Error::Unreadable { path, reason } }
fn _167(first: std::path::PathBuf, other: std::path::PathBuf, column: String, difference: String) -> gpushuffle_files::Error { gpushuffle_files::Error::SchemasDiffer { first, other, column, difference } }
fn _168(column: String, what: String) -> gpushuffle_files::Error { gpushuffle_files::Error::NotForParquet { column, what } }
fn _169() -> gpushuffle_files::Error { gpushuffle_files::Error::NoColumnsForParquet }
fn _170() -> gpushuffle_files::Error { gpushuffle_files::Error::SnappyArrow }
fn _171() -> gpushuffle_files::Error { gpushuffle_files::Error::SchemeNotForFiles }
fn _172(column: String) -> gpushuffle_files::Error { gpushuffle_files::Error::TimestampsDoNotFit { column } }
fn _173(path: std::path::PathBuf, reason: String) -> gpushuffle_files::Error { gpushuffle_files::Error::Unwritable { path, reason } }
fn _174(path: std::path::PathBuf) -> gpushuffle_files::Error { gpushuffle_files::Error::OutputNotEmpty { path } }
fn _175(path: std::path::PathBuf, input: std::path::PathBuf) -> gpushuffle_files::Error { gpushuffle_files::Error::OutputHoldsInput { path, input } }
fn _176(path: std::path::PathBuf) -> gpushuffle_files::Error { gpushuffle_files::Error::OutputInUse { path } }
fn _177(path: std::path::PathBuf) -> gpushuffle_files::Error { gpushuffle_files::Error::ForeignFile { path } }
fn _178(path: std::path::PathBuf, reason: String) -> gpushuffle_files::Error { gpushuffle_files::Error::BadManifest { path, reason } }
fn _179(path: std::path::PathBuf, faults: Vec<gpushuffle_files::Fault>) -> gpushuffle_files::Error { gpushuffle_files::Error::Faulty { path, faults } }
fn _180<T, E>(a: gpushuffle_files::Result<T, E>) -> std::result::Result<T, E> { a }
fn _181(a: gpushuffle_files::Aggregate) -> gpushuffle_ops::Aggregate { a }
fn _182(a: gpushuffle_files::Broadcast) -> gpushuffle_ops::Broadcast { a }
fn _183(a: gpushuffle_files::JoinKind) -> gpushuffle_ops::JoinKind { a }
fn _184(a: &gpushuffle_files::Manifest) { if let gpushuffle_files::Manifest { format_version: b, .. } = a { let _: *const u32 = b; } }
fn _185(a: &gpushuffle_files::Manifest) { if let gpushuffle_files::Manifest { format: b, .. } = a { let _: *const gpushuffle_files::Format = b; } }
fn _186(a: &gpushuffle_files::Manifest) { if let gpushuffle_files::Manifest { scheme: b, .. } = a { let _: *const gpushuffle_files::StoredScheme = b; } }
fn _187(a: &gpushuffle_files::Manifest) { if let gpushuffle_files::Manifest { files: b, .. } = a { let _: *const Vec<gpushuffle_files::PartFile> = b; } }
fn _188(a: &gpushuffle_files::PartFile) { if let gpushuffle_files::PartFile { name: b, .. } = a { let _: *const String = b; } }
fn _189(a: &gpushuffle_files::PartFile) { if let gpushuffle_files::PartFile { rows: b, .. } = a { let _: *const u64 = b; } }
fn _190(a: &gpushuffle_files::PartFile) { if let gpushuffle_files::PartFile { bytes: b, .. } = a { let _: *const u64 = b; } }
fn _191(a: &gpushuffle_files::PartFile) { if let gpushuffle_files::PartFile { checksum: b, .. } = a { let _: *const String = b; } }
fn _192() -> gpushuffle_files::Compression { gpushuffle_files::Compression::Snappy }
fn _193() -> gpushuffle_files::Compression { gpushuffle_files::Compression::Zstd }
fn _194() -> gpushuffle_files::Compression { gpushuffle_files::Compression::Lz4 }
fn _195() -> gpushuffle_files::Compression { gpushuffle_files::Compression::None }
fn _196() -> gpushuffle_files::Format { gpushuffle_files::Format::Parquet }
fn _197() -> gpushuffle_files::Format { gpushuffle_files::Format::Arrow }
fn _198() -> gpushuffle_files::Phase { gpushuffle_files::Phase::Read }
fn _199() -> gpushuffle_files::Phase { gpushuffle_files::Phase::Write }
fn _200(a: &gpushuffle_files::Progress) { if let gpushuffle_files::Progress { phase: b, .. } = a { let _: *const gpushuffle_files::Phase = b; } }
fn _201(a: &gpushuffle_files::Progress) { if let gpushuffle_files::Progress { rows: b, .. } = a { let _: *const u64 = b; } }
fn _202(a: &gpushuffle_files::Progress) { if let gpushuffle_files::Progress { total_rows: b, .. } = a { let _: *const Option<u64> = b; } }
fn _203(a: &gpushuffle_files::Report) { if let gpushuffle_files::Report { manifest: b, .. } = a { let _: *const gpushuffle_files::Manifest = b; } }
fn _204(a: &gpushuffle_files::Report) { if let gpushuffle_files::Report { rows_read: b, .. } = a { let _: *const u64 = b; } }
fn _205(a: &gpushuffle_files::Report) { if let gpushuffle_files::Report { prepare_time: b, .. } = a { let _: *const std::time::Duration = b; } }
fn _206(a: &gpushuffle_files::Report) { if let gpushuffle_files::Report { read_time: b, .. } = a { let _: *const std::time::Duration = b; } }
fn _207(a: &gpushuffle_files::Report) { if let gpushuffle_files::Report { write_time: b, .. } = a { let _: *const std::time::Duration = b; } }
fn _208(seed: u32, keys: Vec<String>) -> gpushuffle_files::StoredScheme { gpushuffle_files::StoredScheme::Cudf { seed, keys } }
fn _209(seed: u32, keys: Vec<String>) -> gpushuffle_files::StoredScheme { gpushuffle_files::StoredScheme::Spark { seed, keys } }
fn _210(start: u32) -> gpushuffle_files::StoredScheme { gpushuffle_files::StoredScheme::RoundRobin { start } }
fn _211(column: String) -> gpushuffle_files::StoredScheme { gpushuffle_files::StoredScheme::ByColumn { column } }
fn _212() -> gpushuffle_files::StoredScheme { gpushuffle_files::StoredScheme::None }
fn _213(a: &gpushuffle_files::Fault) { if let gpushuffle_files::Fault { file: b, .. } = a { let _: *const String = b; } }
fn _214(a: &gpushuffle_files::Fault) { if let gpushuffle_files::Fault { kind: b, .. } = a { let _: *const gpushuffle_files::FaultKind = b; } }
fn _215(a: &gpushuffle_files::Fault) { if let gpushuffle_files::Fault { evidence: b, .. } = a { let _: *const String = b; } }
fn _216() -> gpushuffle_files::FaultKind { gpushuffle_files::FaultKind::Missing }
fn _217() -> gpushuffle_files::FaultKind { gpushuffle_files::FaultKind::Changed }
fn _218() -> gpushuffle_files::FaultKind { gpushuffle_files::FaultKind::Misplaced }
fn _219(a: impl AsRef<std::path::Path>, b: &gpushuffle_memory::Context) -> gpushuffle_files::Result<gpushuffle_files::Manifest> { gpushuffle_files::verify(a, b) }
fn _220(a: gpushuffle_files::FileShuffle) -> gpushuffle_files::FileJob<gpushuffle_files::operations::Shuffle> { a }
fn _221(a: gpushuffle_files::FileJoin) -> gpushuffle_files::FileJob<gpushuffle_files::operations::Join> { a }
fn _222(a: gpushuffle_files::FileGroupBy) -> gpushuffle_files::FileJob<gpushuffle_files::operations::GroupBy> { a }
fn _223(a: gpushuffle_files::FileDistinct) -> gpushuffle_files::FileJob<gpushuffle_files::operations::Distinct> { a }
fn _224(a: &gpushuffle_files::Error) -> gpushuffle_memory::ErrorKind { gpushuffle_files::Error::kind(a) }
fn _225(a: &gpushuffle_files::Error) -> Option<gpushuffle_comm::Rank> { gpushuffle_files::Error::rank(a) }
fn _226<T>(a: gpushuffle_files::FileJob<T>, b: gpushuffle_files::Format) -> gpushuffle_files::FileJob<T> where T: gpushuffle_files::operations::Operation { <gpushuffle_files::FileJob<T>>::format(a, b) }
fn _227<T>(a: gpushuffle_files::FileJob<T>, b: gpushuffle_files::Compression) -> gpushuffle_files::FileJob<T> where T: gpushuffle_files::operations::Operation { <gpushuffle_files::FileJob<T>>::compression(a, b) }
fn _228<T>(a: gpushuffle_files::FileJob<T>, b: bool) -> gpushuffle_files::FileJob<T> where T: gpushuffle_files::operations::Operation { <gpushuffle_files::FileJob<T>>::overwrite(a, b) }
fn _229<T>(a: gpushuffle_files::FileJob<T>, b: impl Fn(gpushuffle_files::Progress) + Send + Sync + 'static) -> gpushuffle_files::FileJob<T> where T: gpushuffle_files::operations::Operation { <gpushuffle_files::FileJob<T>>::on_progress(a, b) }
fn _230<T>(a: &gpushuffle_files::FileJob<T>, b: &gpushuffle_memory::Context) -> gpushuffle_files::Result<()> where T: gpushuffle_files::operations::Operation { <gpushuffle_files::FileJob<T>>::check(a, b) }
fn _231<T>(a: &gpushuffle_files::FileJob<T>, b: &gpushuffle_memory::Context) -> gpushuffle_files::Result<gpushuffle_files::Report> where T: gpushuffle_files::operations::Operation { <gpushuffle_files::FileJob<T>>::run(a, b) }
fn _232<T>(a: &gpushuffle_files::FileJob<T>, b: &gpushuffle_comm::Communicator) -> gpushuffle_files::Result<gpushuffle_files::Report> where T: gpushuffle_files::operations::Operation { <gpushuffle_files::FileJob<T>>::run_across(a, b) }
fn _233(a: impl IntoIterator<Item = impl AsRef<std::path::Path>>, b: impl AsRef<std::path::Path>, c: gpushuffle_partition::Partitioning, d: impl IntoIterator<Item = gpushuffle_ops::Aggregate>) -> gpushuffle_files::FileJob<gpushuffle_files::operations::GroupBy> { <gpushuffle_files::FileJob<gpushuffle_files::operations::GroupBy>>::new(a, b, c, d) }
fn _234(a: impl IntoIterator<Item = impl AsRef<std::path::Path>>, b: impl AsRef<std::path::Path>, c: gpushuffle_partition::Partitioning) -> gpushuffle_files::FileJob<gpushuffle_files::operations::Distinct> { <gpushuffle_files::FileJob<gpushuffle_files::operations::Distinct>>::new(a, b, c) }
fn _235(a: impl IntoIterator<Item = impl AsRef<std::path::Path>>, b: impl IntoIterator<Item = impl AsRef<std::path::Path>>, c: impl AsRef<std::path::Path>, d: gpushuffle_ops::JoinKind, e: gpushuffle_partition::Partitioning) -> gpushuffle_files::FileJob<gpushuffle_files::operations::Join> { <gpushuffle_files::FileJob<gpushuffle_files::operations::Join>>::new(a, b, c, d, e) }
fn _236(a: gpushuffle_files::FileJob<gpushuffle_files::operations::Join>, b: impl IntoIterator<Item = impl Into<gpushuffle_partition::Column>>) -> gpushuffle_files::FileJob<gpushuffle_files::operations::Join> { <gpushuffle_files::FileJob<gpushuffle_files::operations::Join>>::right_on(a, b) }
fn _237(a: gpushuffle_files::FileJob<gpushuffle_files::operations::Join>, b: bool) -> gpushuffle_files::FileJob<gpushuffle_files::operations::Join> { <gpushuffle_files::FileJob<gpushuffle_files::operations::Join>>::nulls_match(a, b) }
fn _238(a: gpushuffle_files::FileJob<gpushuffle_files::operations::Join>, b: gpushuffle_ops::Broadcast) -> gpushuffle_files::FileJob<gpushuffle_files::operations::Join> { <gpushuffle_files::FileJob<gpushuffle_files::operations::Join>>::broadcast(a, b) }
fn _239(a: impl IntoIterator<Item = impl AsRef<std::path::Path>>, b: impl AsRef<std::path::Path>, c: gpushuffle_partition::Partitioning) -> gpushuffle_files::FileJob<gpushuffle_files::operations::Shuffle> { <gpushuffle_files::FileJob<gpushuffle_files::operations::Shuffle>>::new(a, b, c) }
const _: &str = gpushuffle_files::Manifest::FILE_NAME;
fn _240(a: impl AsRef<std::path::Path>) -> gpushuffle_files::Result<gpushuffle_files::Manifest> { gpushuffle_files::Manifest::read(a) }
fn _241(a: &gpushuffle_files::Manifest) -> u64 { gpushuffle_files::Manifest::rows(a) }
fn _242() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq {} is::<gpushuffle_files::Compression>() }
fn _243() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug + std::error::Error + Display + From<gpushuffle::Error> + From<gpushuffle_ops::Error> + From<gpushuffle_memory::Error> + From<gpushuffle_partition::Error> + From<gpushuffle_comm::Error> {} is::<gpushuffle_files::Error>() }
fn _244() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + PartialEq + Eq + Display {} is::<gpushuffle_files::Fault>() }
fn _245() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq {} is::<gpushuffle_files::FaultKind>() }
fn _246<T>() { fn is<T, X>() where X: ?Sized + Debug {} is::<T, gpushuffle_files::FileJob<T>>() }
fn _247<T>() where T: Send { fn is<T, X>() where T: Send, X: ?Sized + Send {} is::<T, gpushuffle_files::FileJob<T>>() }
fn _248<T>() where T: Sync { fn is<T, X>() where T: Sync, X: ?Sized + Sync {} is::<T, gpushuffle_files::FileJob<T>>() }
fn _249<T>() where T: Unpin { fn is<T, X>() where T: Unpin, X: ?Sized + Unpin {} is::<T, gpushuffle_files::FileJob<T>>() }
fn _250() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + Default + PartialEq + Eq + serde::Serialize {} is::<gpushuffle_files::Format>() }
fn _251<'de>() { fn is<'de, X>() where X: ?Sized + serde::Deserialize<'de> {} is::<gpushuffle_files::Format>() }
fn _252() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + PartialEq + Eq + serde::Serialize {} is::<gpushuffle_files::Manifest>() }
fn _253<'de>() { fn is<'de, X>() where X: ?Sized + serde::Deserialize<'de> {} is::<gpushuffle_files::Manifest>() }
fn _254() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + PartialEq + Eq + serde::Serialize {} is::<gpushuffle_files::PartFile>() }
fn _255<'de>() { fn is<'de, X>() where X: ?Sized + serde::Deserialize<'de> {} is::<gpushuffle_files::PartFile>() }
fn _256() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq {} is::<gpushuffle_files::Phase>() }
fn _257() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug {} is::<gpushuffle_files::Progress>() }
fn _258() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug {} is::<gpushuffle_files::Report>() }
fn _259() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + PartialEq + Eq + serde::Serialize {} is::<gpushuffle_files::StoredScheme>() }
fn _260<'de>() { fn is<'de, X>() where X: ?Sized + serde::Deserialize<'de> {} is::<gpushuffle_files::StoredScheme>() }
fn _261() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + gpushuffle_files::operations::Operation {} is::<gpushuffle_files::operations::Distinct>() }
fn _262() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + gpushuffle_files::operations::Operation {} is::<gpushuffle_files::operations::GroupBy>() }
fn _263() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + gpushuffle_files::operations::Operation {} is::<gpushuffle_files::operations::Join>() }
fn _264() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + gpushuffle_files::operations::Operation {} is::<gpushuffle_files::operations::Shuffle>() }
fn _265(a: &gpushuffle_memory::cuda::GpuInfo) { if let gpushuffle_memory::cuda::GpuInfo { ordinal: b, .. } = a { let _: *const usize = b; } }
fn _266(a: &gpushuffle_memory::cuda::GpuInfo) { if let gpushuffle_memory::cuda::GpuInfo { name: b, .. } = a { let _: *const String = b; } }
fn _267(a: &gpushuffle_memory::cuda::GpuInfo) { if let gpushuffle_memory::cuda::GpuInfo { compute_capability: b, .. } = a { let _: *const (u32, u32) = b; } }
fn _268(a: &gpushuffle_memory::cuda::GpuInfo) { if let gpushuffle_memory::cuda::GpuInfo { total_memory: b, .. } = a { let _: *const usize = b; } }
fn _269(a: &gpushuffle_memory::cuda::GpuInfo) { if let gpushuffle_memory::cuda::GpuInfo { multiprocessors: b, .. } = a { let _: *const usize = b; } }
fn _270(a: &gpushuffle_memory::cuda::GpuInfo) { if let gpushuffle_memory::cuda::GpuInfo { shared_memory_per_block: b, .. } = a { let _: *const usize = b; } }
fn _271(a: &gpushuffle_memory::cuda::GpuInfo) { if let gpushuffle_memory::cuda::GpuInfo { cache_bytes: b, .. } = a { let _: *const usize = b; } }
fn _272() -> gpushuffle_memory::Result<(u32, u32)> { gpushuffle_memory::cuda::driver_version() }
fn _273() -> gpushuffle_memory::Result<Vec<gpushuffle_memory::cuda::GpuInfo>> { gpushuffle_memory::cuda::gpus() }
fn _274(a: &gpushuffle_memory::resource::LiveAllocation) { if let gpushuffle_memory::resource::LiveAllocation { address: b, .. } = a { let _: *const usize = b; } }
fn _275(a: &gpushuffle_memory::resource::LiveAllocation) { if let gpushuffle_memory::resource::LiveAllocation { bytes: b, .. } = a { let _: *const usize = b; } }
fn _276(a: &gpushuffle_memory::resource::LiveAllocation) { if let gpushuffle_memory::resource::LiveAllocation { backtrace: b, .. } = a { let _: *const std::sync::Arc<std::backtrace::Backtrace> = b; } }
fn _277(a: &gpushuffle_memory::resource::Counters) { if let gpushuffle_memory::resource::Counters { current_bytes: b, .. } = a { let _: *const i64 = b; } }
fn _278(a: &gpushuffle_memory::resource::Counters) { if let gpushuffle_memory::resource::Counters { peak_bytes: b, .. } = a { let _: *const i64 = b; } }
fn _279(a: &gpushuffle_memory::resource::Counters) { if let gpushuffle_memory::resource::Counters { total_bytes: b, .. } = a { let _: *const i64 = b; } }
fn _280(a: &gpushuffle_memory::resource::Counters) { if let gpushuffle_memory::resource::Counters { current_count: b, .. } = a { let _: *const i64 = b; } }
fn _281(a: &gpushuffle_memory::resource::Counters) { if let gpushuffle_memory::resource::Counters { peak_count: b, .. } = a { let _: *const i64 = b; } }
fn _282(a: &gpushuffle_memory::resource::Counters) { if let gpushuffle_memory::resource::Counters { total_count: b, .. } = a { let _: *const i64 = b; } }
fn _283() -> gpushuffle_memory::resource::MemoryKind { gpushuffle_memory::resource::MemoryKind::Device }
fn _284() -> gpushuffle_memory::resource::MemoryKind { gpushuffle_memory::resource::MemoryKind::Managed }
fn _285() -> gpushuffle_memory::resource::MemoryKind { gpushuffle_memory::resource::MemoryKind::Pinned }
fn _286() -> gpushuffle_memory::resource::MemoryKind { gpushuffle_memory::resource::MemoryKind::Pageable }
fn _287<S>(a: &S, b: usize, c: &gpushuffle_memory::Stream) -> gpushuffle_memory::Result<usize> where S: ?Sized + gpushuffle_memory::resource::MemoryResource { <S as gpushuffle_memory::resource::MemoryResource>::allocate(a, b, c) }
unsafe fn _288<S>(a: &S, b: usize, c: usize, d: &gpushuffle_memory::Stream) where S: ?Sized + gpushuffle_memory::resource::MemoryResource { <S as gpushuffle_memory::resource::MemoryResource>::deallocate(a, b, c, d) }
fn _289<S>(a: &S) -> gpushuffle_memory::resource::MemoryKind where S: ?Sized + gpushuffle_memory::resource::MemoryResource { <S as gpushuffle_memory::resource::MemoryResource>::kind(a) }
fn _290<S>(a: &S) where S: ?Sized + gpushuffle_memory::resource::MemoryResource { <S as gpushuffle_memory::resource::MemoryResource>::release_unused(a) }
fn _291(a: &dyn gpushuffle_memory::resource::MemoryResource) {  }
fn _292<S>() where S: gpushuffle_memory::resource::MemoryResource { fn is<S, X>() where S: gpushuffle_memory::resource::MemoryResource, X: ?Sized + Send + Sync {} is::<S, S>() }
fn _293() { struct S<T>(T); unsafe impl<T> gpushuffle_memory::resource::MemoryResource for S<T> where Self: Send + Sync {
    fn allocate(self: &Self, bytes: usize, stream: &gpushuffle_memory::Stream) -> gpushuffle_memory::Result<usize> { todo!() }
    unsafe fn deallocate(self: &Self, address: usize, bytes: usize, stream: &gpushuffle_memory::Stream) { todo!() }
    fn kind(self: &Self) -> gpushuffle_memory::resource::MemoryKind { todo!() }
} }
fn _294() { struct S<T>(T); unsafe impl<T> gpushuffle_memory::resource::MemoryResource for S<T> where Self: Send + Sync {
    fn allocate(self: &Self, bytes: usize, stream: &gpushuffle_memory::Stream) -> gpushuffle_memory::Result<usize> { todo!() }
    unsafe fn deallocate(self: &Self, address: usize, bytes: usize, stream: &gpushuffle_memory::Stream) { todo!() }
    fn kind(self: &Self) -> gpushuffle_memory::resource::MemoryKind { todo!() }
    fn release_unused(self: &Self) { todo!() }
} }
fn _295() -> gpushuffle_memory::Allocator { gpushuffle_memory::Allocator::Pool }
fn _296() -> gpushuffle_memory::Allocator { gpushuffle_memory::Allocator::Cuda }
fn _297() -> gpushuffle_memory::Allocator { gpushuffle_memory::Allocator::Async }
fn _298() -> gpushuffle_memory::Allocator { gpushuffle_memory::Allocator::Managed }
fn _299(a: &gpushuffle_memory::Usage) { if let gpushuffle_memory::Usage { limit: b, .. } = a { let _: *const Option<usize> = b; } }
fn _300(a: &gpushuffle_memory::Usage) { if let gpushuffle_memory::Usage { held_bytes: b, .. } = a { let _: *const usize = b; } }
fn _301(a: &gpushuffle_memory::Usage) { if let gpushuffle_memory::Usage { peak_held_bytes: b, .. } = a { let _: *const usize = b; } }
fn _302(a: &gpushuffle_memory::Usage) { if let gpushuffle_memory::Usage { counters: b, .. } = a { let _: *const gpushuffle_memory::resource::Counters = b; } }
fn _303(a: &gpushuffle_memory::Usage) { if let gpushuffle_memory::Usage { spilled_bytes: b, .. } = a { let _: *const usize = b; } }
fn _304(tier: gpushuffle_memory::Tier, requested: usize, limit: Option<usize>) -> gpushuffle_memory::Error { gpushuffle_memory::Error::OutOfMemory { tier, requested, limit } }
fn _305(tier: gpushuffle_memory::Tier, limit: usize, least: usize) -> gpushuffle_memory::Error { gpushuffle_memory::Error::LimitTooSmall { tier, limit, least } }
fn _306(text: String) -> gpushuffle_memory::Error { gpushuffle_memory::Error::InvalidSize { text } }
fn _307(option: &'static str, reason: &'static str) -> gpushuffle_memory::Error { gpushuffle_memory::Error::InvalidOption { option, reason } }
fn _308(start: usize, end: usize, len: usize) -> gpushuffle_memory::Error { gpushuffle_memory::Error::OutOfBounds { start, end, len } }
fn _309(f0: gpushuffle_memory::Unavailable) -> gpushuffle_memory::Error { gpushuffle_memory::Error::Unavailable(f0) }
fn _310(call: &'static str, code: u32, message: String) -> gpushuffle_memory::Error { gpushuffle_memory::Error::Cuda { call, code, message } }
fn _311(action: &'static str, path: std::path::PathBuf, cause: std::sync::Arc<std::io::Error>) -> gpushuffle_memory::Error { gpushuffle_memory::Error::Io { action, path, cause } }
fn _312(offset: u64) -> gpushuffle_memory::Error { gpushuffle_memory::Error::CorruptSpill { offset } }
fn _313(message: String) -> gpushuffle_memory::Error { gpushuffle_memory::Error::Thread { message } }
fn _314() -> gpushuffle_memory::ErrorKind { gpushuffle_memory::ErrorKind::InvalidArgument }
fn _315() -> gpushuffle_memory::ErrorKind { gpushuffle_memory::ErrorKind::OutOfMemory }
fn _316() -> gpushuffle_memory::ErrorKind { gpushuffle_memory::ErrorKind::PeerFailed }
fn _317() -> gpushuffle_memory::ErrorKind { gpushuffle_memory::ErrorKind::Timeout }
fn _318() -> gpushuffle_memory::ErrorKind { gpushuffle_memory::ErrorKind::Cancelled }
fn _319() -> gpushuffle_memory::ErrorKind { gpushuffle_memory::ErrorKind::Io }
fn _320() -> gpushuffle_memory::ErrorKind { gpushuffle_memory::ErrorKind::Cuda }
fn _321() -> gpushuffle_memory::ErrorKind { gpushuffle_memory::ErrorKind::Nccl }
fn _322() -> gpushuffle_memory::ErrorKind { gpushuffle_memory::ErrorKind::Unavailable }
fn _323() -> gpushuffle_memory::ErrorKind { gpushuffle_memory::ErrorKind::PartitionLost }
fn _324() -> gpushuffle_memory::ErrorKind { gpushuffle_memory::ErrorKind::Internal }
fn _325<T, E>(a: gpushuffle_memory::Result<T, E>) -> std::result::Result<T, E> { a }
fn _326() -> gpushuffle_memory::Tier { gpushuffle_memory::Tier::Device }
fn _327() -> gpushuffle_memory::Tier { gpushuffle_memory::Tier::Host }
fn _328() -> gpushuffle_memory::Tier { gpushuffle_memory::Tier::Disk }
fn _329() -> gpushuffle_memory::Unavailable { gpushuffle_memory::Unavailable::NoDriver }
fn _330() -> gpushuffle_memory::Unavailable { gpushuffle_memory::Unavailable::OldDriver }
fn _331(message: String) -> gpushuffle_memory::Unavailable { gpushuffle_memory::Unavailable::DriverFailed { message } }
fn _332(ordinal: usize, visible: usize) -> gpushuffle_memory::Unavailable { gpushuffle_memory::Unavailable::NoSuchGpu { ordinal, visible } }
fn _333(name: String, major: u32, minor: u32) -> gpushuffle_memory::Unavailable { gpushuffle_memory::Unavailable::OldGpu { name, major, minor } }
fn _334(f0: usize) -> gpushuffle_memory::Size { gpushuffle_memory::Size::Bytes(f0) }
fn _335(f0: f64) -> gpushuffle_memory::Size { gpushuffle_memory::Size::Percent(f0) }
fn _336() -> gpushuffle_memory::Size { gpushuffle_memory::Size::Auto }
fn _337() -> gpushuffle_memory::Size { gpushuffle_memory::Size::None }
fn _338<S>(a: &S, b: u64, c: &[u8]) -> std::io::Result<()> where S: ?Sized + gpushuffle_memory::SpillStorage { <S as gpushuffle_memory::SpillStorage>::write_at(a, b, c) }
fn _339<S>(a: &S, b: u64, c: &mut [u8]) -> std::io::Result<()> where S: ?Sized + gpushuffle_memory::SpillStorage { <S as gpushuffle_memory::SpillStorage>::read_at(a, b, c) }
fn _340<S>(a: &S, b: u64, c: u64) where S: ?Sized + gpushuffle_memory::SpillStorage { <S as gpushuffle_memory::SpillStorage>::discard(a, b, c) }
fn _341(a: &dyn gpushuffle_memory::SpillStorage) {  }
fn _342<S>() where S: gpushuffle_memory::SpillStorage { fn is<S, X>() where S: gpushuffle_memory::SpillStorage, X: ?Sized + Send + Sync {} is::<S, S>() }
fn _343() { struct S<T>(T); impl<T> gpushuffle_memory::SpillStorage for S<T> where Self: Send + Sync {
    fn write_at(self: &Self, offset: u64, bytes: &[u8]) -> std::io::Result<()> { todo!() }
    fn read_at(self: &Self, offset: u64, out: &mut [u8]) -> std::io::Result<()> { todo!() }
} }
fn _344() { struct S<T>(T); impl<T> gpushuffle_memory::SpillStorage for S<T> where Self: Send + Sync {
    fn write_at(self: &Self, offset: u64, bytes: &[u8]) -> std::io::Result<()> { todo!() }
    fn read_at(self: &Self, offset: u64, out: &mut [u8]) -> std::io::Result<()> { todo!() }
    fn discard(self: &Self, offset: u64, len: u64) { todo!() }
} }
const _: usize = gpushuffle_memory::ALIGNMENT;
fn _345(a: gpushuffle_memory::Tier, b: Option<usize>) -> gpushuffle_memory::Budget { gpushuffle_memory::Budget::new(a, b) }
fn _346(a: &gpushuffle_memory::Budget, b: usize) -> gpushuffle_memory::Result<gpushuffle_memory::Reservation> { gpushuffle_memory::Budget::reserve(a, b) }
fn _347(a: &gpushuffle_memory::Budget) -> Option<usize> { gpushuffle_memory::Budget::limit(a) }
fn _348(a: &gpushuffle_memory::Budget) -> usize { gpushuffle_memory::Budget::used(a) }
fn _349(a: &gpushuffle_memory::Budget) -> usize { gpushuffle_memory::Budget::peak(a) }
fn _350(a: &gpushuffle_memory::Reservation) -> usize { gpushuffle_memory::Reservation::bytes(a) }
fn _351(a: std::sync::Arc<dyn gpushuffle_memory::resource::MemoryResource>, b: usize, c: &gpushuffle_memory::Stream) -> gpushuffle_memory::Result<gpushuffle_memory::Buffer> { gpushuffle_memory::Buffer::new(a, b, c) }
fn _352(a: &gpushuffle_memory::Buffer) -> usize { gpushuffle_memory::Buffer::address(a) }
fn _353(a: &gpushuffle_memory::Buffer) -> usize { gpushuffle_memory::Buffer::len(a) }
fn _354(a: &gpushuffle_memory::Buffer) -> bool { gpushuffle_memory::Buffer::is_empty(a) }
fn _355(a: &gpushuffle_memory::Buffer) -> gpushuffle_memory::resource::MemoryKind { gpushuffle_memory::Buffer::kind(a) }
fn _356<'s>(a: &'s gpushuffle_memory::Buffer) -> &'s gpushuffle_memory::Stream { gpushuffle_memory::Buffer::stream(a) }
fn _357(a: &mut gpushuffle_memory::Buffer, b: &gpushuffle_memory::Stream) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Buffer::move_to(a, b) }
fn _358<'s>(a: &'s gpushuffle_memory::Buffer) -> Option<&'s [u8]> { gpushuffle_memory::Buffer::as_slice(a) }
fn _359<'s>(a: &'s mut gpushuffle_memory::Buffer) -> Option<&'s mut [u8]> { gpushuffle_memory::Buffer::as_mut_slice(a) }
fn _360(a: &mut gpushuffle_memory::Buffer, b: u8) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Buffer::fill(a, b) }
fn _361(a: &mut gpushuffle_memory::Buffer, b: usize, c: &[u8]) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Buffer::write(a, b, c) }
fn _362(a: &gpushuffle_memory::Buffer, b: usize, c: &mut [u8]) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Buffer::read(a, b, c) }
fn _363(a: &gpushuffle_memory::Buffer) -> gpushuffle_memory::Result<Vec<u8>> { gpushuffle_memory::Buffer::to_vec(a) }
fn _364(a: &mut gpushuffle_memory::Buffer, b: usize, c: &gpushuffle_memory::Buffer, d: std::ops::Range<usize>) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Buffer::copy_from(a, b, c, d) }
fn _365(a: gpushuffle_memory::ContextBuilder, b: gpushuffle_memory::Stream) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::stream(a, b) }
fn _366(a: gpushuffle_memory::ContextBuilder, b: usize) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::threads(a, b) }
fn _367(a: gpushuffle_memory::ContextBuilder, b: gpushuffle_memory::Allocator) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::allocator(a, b) }
fn _368(a: gpushuffle_memory::ContextBuilder, b: impl Into<gpushuffle_memory::Size>) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::pool_size(a, b) }
fn _369(a: gpushuffle_memory::ContextBuilder, b: impl Into<gpushuffle_memory::Size>) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::pinned_pool_size(a, b) }
fn _370(a: gpushuffle_memory::ContextBuilder, b: impl Into<gpushuffle_memory::Size>) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::device_limit(a, b) }
fn _371(a: gpushuffle_memory::ContextBuilder, b: impl Into<gpushuffle_memory::Size>) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::host_limit(a, b) }
fn _372(a: gpushuffle_memory::ContextBuilder, b: impl Into<gpushuffle_memory::Size>) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::disk_limit(a, b) }
fn _373(a: gpushuffle_memory::ContextBuilder, b: usize, c: usize) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::shared_by(a, b, c) }
fn _374(a: gpushuffle_memory::ContextBuilder, b: impl Into<std::path::PathBuf>) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::spill_dir(a, b) }
fn _375(a: gpushuffle_memory::ContextBuilder, b: bool) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::spill_ahead(a, b) }
fn _376(a: gpushuffle_memory::ContextBuilder, b: std::sync::Arc<dyn gpushuffle_memory::SpillStorage>) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::spill_storage(a, b) }
fn _377(a: gpushuffle_memory::ContextBuilder, b: std::sync::Arc<dyn gpushuffle_memory::resource::MemoryResource>) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::device_resource(a, b) }
fn _378(a: gpushuffle_memory::ContextBuilder, b: std::sync::Arc<dyn gpushuffle_memory::resource::MemoryResource>) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::host_resource(a, b) }
fn _379(a: gpushuffle_memory::ContextBuilder, b: std::sync::Arc<dyn gpushuffle_memory::resource::MemoryResource>) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::pinned_resource(a, b) }
fn _380(a: gpushuffle_memory::ContextBuilder, b: gpushuffle_memory::Tier, c: impl Into<std::path::PathBuf>) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::ContextBuilder::allocation_log(a, b, c) }
fn _381(a: gpushuffle_memory::ContextBuilder) -> gpushuffle_memory::Result<gpushuffle_memory::Context> { gpushuffle_memory::ContextBuilder::build(a) }
fn _382(a: &gpushuffle_memory::Context, b: usize, c: &[(usize, &[u8])]) -> gpushuffle_memory::Result<gpushuffle_memory::Buffer> { gpushuffle_memory::Context::upload(a, b, c) }
fn _383(a: &gpushuffle_memory::Context, b: &gpushuffle_memory::Buffer, c: std::ops::Range<usize>) -> gpushuffle_memory::Result<gpushuffle_memory::Buffer> { gpushuffle_memory::Context::download(a, b, c) }
fn _384(a: gpushuffle_memory::Device) -> gpushuffle_memory::Result<gpushuffle_memory::Context> { gpushuffle_memory::Context::new(a) }
fn _385(a: gpushuffle_memory::Device) -> gpushuffle_memory::ContextBuilder { gpushuffle_memory::Context::builder(a) }
fn _386<'s>(a: &'s gpushuffle_memory::Context) -> &'s gpushuffle_memory::Device { gpushuffle_memory::Context::device(a) }
fn _387<'s>(a: &'s gpushuffle_memory::Context) -> &'s gpushuffle_memory::Stream { gpushuffle_memory::Context::stream(a) }
fn _388(a: &gpushuffle_memory::Context) -> std::sync::Arc<dyn gpushuffle_memory::resource::MemoryResource> { gpushuffle_memory::Context::shared_resource(a) }
fn _389(a: &gpushuffle_memory::Context, b: usize) -> gpushuffle_memory::Result<gpushuffle_memory::Buffer> { gpushuffle_memory::Context::allocate(a, b) }
fn _390(a: &gpushuffle_memory::Context, b: usize, c: &gpushuffle_memory::Stream) -> gpushuffle_memory::Result<gpushuffle_memory::Buffer> { gpushuffle_memory::Context::allocate_on(a, b, c) }
fn _391(a: &gpushuffle_memory::Context, b: usize) -> gpushuffle_memory::Result<gpushuffle_memory::Buffer> { gpushuffle_memory::Context::allocate_host(a, b) }
fn _392(a: &gpushuffle_memory::Context, b: usize) -> gpushuffle_memory::Result<gpushuffle_memory::Reservation> { gpushuffle_memory::Context::reserve_host(a, b) }
fn _393(a: &gpushuffle_memory::Context) -> Option<usize> { gpushuffle_memory::Context::device_capacity(a) }
fn _394(a: &gpushuffle_memory::Context, b: gpushuffle_memory::Tier) -> Option<usize> { gpushuffle_memory::Context::limit(a, b) }
fn _395(a: &gpushuffle_memory::Context, b: gpushuffle_memory::Tier) -> gpushuffle_memory::Usage { gpushuffle_memory::Context::usage(a, b) }
fn _396(a: &gpushuffle_memory::Context, b: gpushuffle_memory::Tier) -> gpushuffle_memory::resource::Scope { gpushuffle_memory::Context::scope(a, b) }
fn _397(a: &gpushuffle_memory::Context) -> bool { gpushuffle_memory::Context::has_pinned_pool(a) }
fn _398(a: &gpushuffle_memory::Context) { gpushuffle_memory::Context::release_unused(a) }
fn _399(a: &gpushuffle_memory::Context) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Context::flush_logs(a) }
fn _400(a: &gpushuffle_memory::Context, b: &[(&gpushuffle_memory::Spillable, std::ops::Range<usize>)]) -> gpushuffle_memory::Result<gpushuffle_memory::Fetched> { gpushuffle_memory::Context::fetch(a, b) }
fn _401(a: &gpushuffle_memory::Context, b: usize) -> gpushuffle_memory::Result<gpushuffle_memory::SpillWriter> { gpushuffle_memory::Context::spill_writer(a, b) }
fn _402(a: &gpushuffle_memory::Context, b: gpushuffle_memory::Buffer) -> gpushuffle_memory::Result<gpushuffle_memory::Spillable> { gpushuffle_memory::Context::spillable(a, b) }
fn _403(a: &gpushuffle_memory::Context, b: &[u8]) -> gpushuffle_memory::Result<gpushuffle_memory::Spillable> { gpushuffle_memory::Context::spillable_on_host(a, b) }
const fn _404() -> gpushuffle_memory::Device { gpushuffle_memory::Device::cpu() }
fn _405(a: usize) -> gpushuffle_memory::Result<gpushuffle_memory::Device> { gpushuffle_memory::Device::cuda(a) }
fn _406<'s>(a: &'s gpushuffle_memory::Device) -> Option<&'s gpushuffle_memory::cuda::GpuInfo> { gpushuffle_memory::Device::gpu_info(a) }
fn _407(a: &gpushuffle_memory::Device) -> bool { gpushuffle_memory::Device::is_cpu(a) }
fn _408(a: &gpushuffle_memory::Device) -> gpushuffle_memory::Result<usize> { gpushuffle_memory::Device::available_memory(a) }
fn _409(a: &gpushuffle_memory::Device) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Device::synchronize(a) }
fn _410(a: &gpushuffle_memory::Device) -> gpushuffle_memory::Result<gpushuffle_memory::Stream> { gpushuffle_memory::Device::new_stream(a) }
unsafe fn _411(a: &gpushuffle_memory::Device, b: *mut std::ffi::c_void) -> gpushuffle_memory::Result<gpushuffle_memory::Stream> { gpushuffle_memory::Device::borrow_stream(a, b) }
fn _412(a: &gpushuffle_memory::Error) -> gpushuffle_memory::ErrorKind { gpushuffle_memory::Error::kind(a) }
fn _413(a: &gpushuffle_memory::Error) -> bool { gpushuffle_memory::Error::is_out_of_memory(a) }
fn _414(a: &gpushuffle_memory::Device) -> gpushuffle_memory::Result<gpushuffle_memory::resource::Cuda> { gpushuffle_memory::resource::Cuda::new(a) }
fn _415(a: &gpushuffle_memory::Device) -> gpushuffle_memory::Result<gpushuffle_memory::resource::Managed> { gpushuffle_memory::resource::Managed::new(a) }
fn _416(a: &gpushuffle_memory::Device) -> gpushuffle_memory::Result<gpushuffle_memory::resource::Pinned> { gpushuffle_memory::resource::Pinned::new(a) }
fn _417(a: &gpushuffle_memory::Device, b: Option<usize>) -> gpushuffle_memory::Result<gpushuffle_memory::resource::CudaAsync> { gpushuffle_memory::resource::CudaAsync::new(a, b) }
fn _418<R>(a: R) -> gpushuffle_memory::resource::LeakTracker<R> where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::LeakTracker<R>>::new(a) }
fn _419<R>(a: &gpushuffle_memory::resource::LeakTracker<R>) -> Vec<gpushuffle_memory::resource::LiveAllocation> where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::LeakTracker<R>>::live(a) }
fn _420<R>(a: R, b: gpushuffle_memory::Budget) -> gpushuffle_memory::resource::Limited<R> where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::Limited<R>>::new(a, b) }
fn _421<R>(a: R, b: impl AsRef<std::path::Path>) -> gpushuffle_memory::Result<gpushuffle_memory::resource::Logged<R>> where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::Logged<R>>::create(a, b) }
fn _422<R>(a: &gpushuffle_memory::resource::Logged<R>) -> gpushuffle_memory::Result<()> where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::Logged<R>>::flush(a) }
fn _423<R, F>(a: R, b: F) -> gpushuffle_memory::resource::OnFailure<R, F> where R: gpushuffle_memory::resource::MemoryResource, F: Fn(usize) -> bool + Send + Sync { <gpushuffle_memory::resource::OnFailure<R, F>>::new(a, b) }
fn _424() -> gpushuffle_memory::resource::Pageable { gpushuffle_memory::resource::Pageable::new() }
fn _425<R>(a: R) -> gpushuffle_memory::resource::Pool<R> where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::Pool<R>>::new(a) }
fn _426<R>(a: R) -> gpushuffle_memory::resource::PoolBuilder<R> where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::Pool<R>>::builder(a) }
fn _427<R>(a: &gpushuffle_memory::resource::Pool<R>) -> usize where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::Pool<R>>::held_bytes(a) }
fn _428<R>(a: &gpushuffle_memory::resource::Pool<R>) -> usize where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::Pool<R>>::used_bytes(a) }
fn _429<R>(a: &gpushuffle_memory::resource::Pool<R>) -> usize where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::Pool<R>>::peak_used_bytes(a) }
fn _430<R>(a: gpushuffle_memory::resource::PoolBuilder<R>, b: usize) -> gpushuffle_memory::resource::PoolBuilder<R> where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::PoolBuilder<R>>::initial_size(a, b) }
fn _431<R>(a: gpushuffle_memory::resource::PoolBuilder<R>, b: usize) -> gpushuffle_memory::resource::PoolBuilder<R> where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::PoolBuilder<R>>::max_size(a, b) }
fn _432<R>(a: gpushuffle_memory::resource::PoolBuilder<R>) -> gpushuffle_memory::Result<gpushuffle_memory::resource::Pool<R>> where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::PoolBuilder<R>>::build(a) }
fn _433(a: &gpushuffle_memory::resource::Scope) -> gpushuffle_memory::resource::Counters { gpushuffle_memory::resource::Scope::counters(a) }
fn _434<R>(a: R) -> gpushuffle_memory::resource::Statistics<R> where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::Statistics<R>>::new(a) }
fn _435<R>(a: &gpushuffle_memory::resource::Statistics<R>) -> gpushuffle_memory::resource::Counters where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::Statistics<R>>::counters(a) }
fn _436<R>(a: &gpushuffle_memory::resource::Statistics<R>) -> gpushuffle_memory::resource::Scope where R: gpushuffle_memory::resource::MemoryResource { <gpushuffle_memory::resource::Statistics<R>>::scope(a) }
fn _437(a: gpushuffle_memory::resource::MemoryKind) -> gpushuffle_memory::Tier { gpushuffle_memory::resource::MemoryKind::tier(a) }
fn _438<'s>(a: &'s gpushuffle_memory::Fetched) -> &'s [usize] { gpushuffle_memory::Fetched::addresses(a) }
fn _439(a: &gpushuffle_memory::Resident) -> usize { gpushuffle_memory::Resident::address(a) }
const _: usize = gpushuffle_memory::SpillWriter::PIECE_MULTIPLE;
fn _440(a: &mut gpushuffle_memory::SpillWriter, b: &gpushuffle_memory::Buffer, c: usize) -> gpushuffle_memory::Result<()> { gpushuffle_memory::SpillWriter::append(a, b, c) }
fn _441(a: gpushuffle_memory::SpillWriter) -> gpushuffle_memory::Result<gpushuffle_memory::Spillable> { gpushuffle_memory::SpillWriter::finish(a) }
fn _442(a: &gpushuffle_memory::Spillable) -> Option<gpushuffle_memory::Resident> { gpushuffle_memory::Spillable::keep_resident(a) }
fn _443(a: &gpushuffle_memory::Spillable) -> usize { gpushuffle_memory::Spillable::len(a) }
fn _444(a: &gpushuffle_memory::Spillable) -> bool { gpushuffle_memory::Spillable::is_empty(a) }
fn _445<'s>(a: &'s gpushuffle_memory::Spillable) -> &'s gpushuffle_memory::Context { gpushuffle_memory::Spillable::context(a) }
fn _446(a: &gpushuffle_memory::Spillable) -> gpushuffle_memory::Tier { gpushuffle_memory::Spillable::tier(a) }
fn _447(a: &gpushuffle_memory::Spillable, b: gpushuffle_memory::Tier) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Spillable::spill(a, b) }
fn _448(a: &gpushuffle_memory::Spillable) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Spillable::unspill(a) }
fn _449(a: &gpushuffle_memory::Spillable, b: std::ops::Range<usize>, c: &mut gpushuffle_memory::Buffer) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Spillable::copy_to(a, b, c) }
fn _450(a: &gpushuffle_memory::Spillable, b: usize, c: &mut [u8]) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Spillable::read(a, b, c) }
const fn _451() -> gpushuffle_memory::Stream { gpushuffle_memory::Stream::host() }
fn _452(a: &gpushuffle_memory::Stream) -> Option<*mut std::ffi::c_void> { gpushuffle_memory::Stream::cuda_handle(a) }
fn _453(a: &gpushuffle_memory::Stream) -> gpushuffle_memory::Result<gpushuffle_memory::Event> { gpushuffle_memory::Stream::record(a) }
fn _454(a: &gpushuffle_memory::Stream, b: &gpushuffle_memory::Event) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Stream::wait(a, b) }
unsafe fn _455(a: &gpushuffle_memory::Stream, b: *mut std::ffi::c_void) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Stream::wait_for_cuda_event(a, b) }
fn _456(a: &gpushuffle_memory::Stream, b: &gpushuffle_memory::Stream) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Stream::wait_for(a, b) }
fn _457(a: &gpushuffle_memory::Stream) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Stream::synchronize(a) }
unsafe fn _458(a: &gpushuffle_memory::Stream, b: usize, c: usize, d: usize) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Stream::copy(a, b, c, d) }
unsafe fn _459(a: &gpushuffle_memory::Stream, b: usize, c: u8, d: usize) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Stream::fill(a, b, c, d) }
const fn _460() -> gpushuffle_memory::Event { gpushuffle_memory::Event::complete() }
fn _461(a: &gpushuffle_memory::Event) -> Option<*mut std::ffi::c_void> { gpushuffle_memory::Event::cuda_handle(a) }
fn _462(a: &gpushuffle_memory::Event) -> gpushuffle_memory::Result<bool> { gpushuffle_memory::Event::is_complete(a) }
fn _463(a: &gpushuffle_memory::Event) -> gpushuffle_memory::Result<()> { gpushuffle_memory::Event::synchronize(a) }
fn _464() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + Default + PartialEq + Eq {} is::<gpushuffle_memory::Allocator>() }
fn _465() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug {} is::<gpushuffle_memory::Budget>() }
fn _466() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + RefUnwindSafe + Debug {} is::<gpushuffle_memory::Buffer>() }
fn _467() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + Debug + PartialEq + Eq {} is::<gpushuffle_memory::Context>() }
fn _468() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_memory::ContextBuilder>() }
fn _469() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + PartialEq + Eq + Display + Debug {} is::<gpushuffle_memory::Device>() }
fn _470() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + Debug + std::error::Error + Display + From<gpushuffle_memory::Unavailable> {} is::<gpushuffle_memory::Error>() }
fn _471() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq + Hash {} is::<gpushuffle_memory::ErrorKind>() }
fn _472() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + Debug {} is::<gpushuffle_memory::Event>() }
fn _473() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_memory::Fetched>() }
fn _474() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug {} is::<gpushuffle_memory::Reservation>() }
fn _475() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_memory::Resident>() }
fn _476() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + From<usize> + std::str::FromStr<Err = gpushuffle_memory::Error> {} is::<gpushuffle_memory::Size>() }
fn _477() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_memory::SpillWriter>() }
fn _478() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_memory::Spillable>() }
fn _479() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + Debug + PartialEq + Eq {} is::<gpushuffle_memory::Stream>() }
fn _480() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord + Hash + Display {} is::<gpushuffle_memory::Tier>() }
fn _481() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + PartialEq + Eq + std::error::Error + Display {} is::<gpushuffle_memory::Unavailable>() }
fn _482() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug {} is::<gpushuffle_memory::Usage>() }
fn _483() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug {} is::<gpushuffle_memory::cuda::GpuInfo>() }
fn _484() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + Default + PartialEq + Eq {} is::<gpushuffle_memory::resource::Counters>() }
fn _485() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + gpushuffle_memory::resource::MemoryResource {} is::<gpushuffle_memory::resource::Cuda>() }
fn _486() { fn is<X>() where X: ?Sized + Unpin + UnwindSafe + RefUnwindSafe + Debug + Send + Sync + gpushuffle_memory::resource::MemoryResource {} is::<gpushuffle_memory::resource::CudaAsync>() }
fn _487<R>() where R: Debug { fn is<R, X>() where R: Debug, X: ?Sized + Debug {} is::<R, gpushuffle_memory::resource::LeakTracker<R>>() }
fn _488<R>() where R: Send { fn is<R, X>() where R: Send, X: ?Sized + Send {} is::<R, gpushuffle_memory::resource::LeakTracker<R>>() }
fn _489<R>() where R: Sync { fn is<R, X>() where R: Sync, X: ?Sized + Sync {} is::<R, gpushuffle_memory::resource::LeakTracker<R>>() }
fn _490<R>() where R: Unpin { fn is<R, X>() where R: Unpin, X: ?Sized + Unpin {} is::<R, gpushuffle_memory::resource::LeakTracker<R>>() }
fn _491<R>() where R: UnwindSafe { fn is<R, X>() where R: UnwindSafe, X: ?Sized + UnwindSafe {} is::<R, gpushuffle_memory::resource::LeakTracker<R>>() }
fn _492<R>() where R: gpushuffle_memory::resource::MemoryResource { fn is<R, X>() where R: gpushuffle_memory::resource::MemoryResource, X: ?Sized + gpushuffle_memory::resource::MemoryResource {} is::<R, gpushuffle_memory::resource::LeakTracker<R>>() }
fn _493<R>() where R: Debug { fn is<R, X>() where R: Debug, X: ?Sized + Debug {} is::<R, gpushuffle_memory::resource::Limited<R>>() }
fn _494<R>() where R: RefUnwindSafe { fn is<R, X>() where R: RefUnwindSafe, X: ?Sized + RefUnwindSafe {} is::<R, gpushuffle_memory::resource::Limited<R>>() }
fn _495<R>() where R: Send { fn is<R, X>() where R: Send, X: ?Sized + Send {} is::<R, gpushuffle_memory::resource::Limited<R>>() }
fn _496<R>() where R: Sync { fn is<R, X>() where R: Sync, X: ?Sized + Sync {} is::<R, gpushuffle_memory::resource::Limited<R>>() }
fn _497<R>() where R: Unpin { fn is<R, X>() where R: Unpin, X: ?Sized + Unpin {} is::<R, gpushuffle_memory::resource::Limited<R>>() }
fn _498<R>() where R: UnwindSafe { fn is<R, X>() where R: UnwindSafe, X: ?Sized + UnwindSafe {} is::<R, gpushuffle_memory::resource::Limited<R>>() }
fn _499<R>() where R: gpushuffle_memory::resource::MemoryResource { fn is<R, X>() where R: gpushuffle_memory::resource::MemoryResource, X: ?Sized + gpushuffle_memory::resource::MemoryResource {} is::<R, gpushuffle_memory::resource::Limited<R>>() }
fn _500() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug {} is::<gpushuffle_memory::resource::LiveAllocation>() }
fn _501<R>() where R: Debug { fn is<R, X>() where R: Debug, X: ?Sized + Debug {} is::<R, gpushuffle_memory::resource::Logged<R>>() }
fn _502<R>() where R: Send { fn is<R, X>() where R: Send, X: ?Sized + Send {} is::<R, gpushuffle_memory::resource::Logged<R>>() }
fn _503<R>() where R: Sync { fn is<R, X>() where R: Sync, X: ?Sized + Sync {} is::<R, gpushuffle_memory::resource::Logged<R>>() }
fn _504<R>() where R: Unpin { fn is<R, X>() where R: Unpin, X: ?Sized + Unpin {} is::<R, gpushuffle_memory::resource::Logged<R>>() }
fn _505<R>() where R: gpushuffle_memory::resource::MemoryResource { fn is<R, X>() where R: gpushuffle_memory::resource::MemoryResource, X: ?Sized + gpushuffle_memory::resource::MemoryResource {} is::<R, gpushuffle_memory::resource::Logged<R>>() }
fn _506() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + gpushuffle_memory::resource::MemoryResource {} is::<gpushuffle_memory::resource::Managed>() }
fn _507() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq {} is::<gpushuffle_memory::resource::MemoryKind>() }
fn _508<R, F>() { fn is<R, F, X>() where X: ?Sized + Debug {} is::<R, F, gpushuffle_memory::resource::OnFailure<R, F>>() }
fn _509<R, F>() where R: RefUnwindSafe, F: RefUnwindSafe { fn is<R, F, X>() where R: RefUnwindSafe, F: RefUnwindSafe, X: ?Sized + RefUnwindSafe {} is::<R, F, gpushuffle_memory::resource::OnFailure<R, F>>() }
fn _510<R, F>() where R: Send, F: Send { fn is<R, F, X>() where R: Send, F: Send, X: ?Sized + Send {} is::<R, F, gpushuffle_memory::resource::OnFailure<R, F>>() }
fn _511<R, F>() where R: Sync, F: Sync { fn is<R, F, X>() where R: Sync, F: Sync, X: ?Sized + Sync {} is::<R, F, gpushuffle_memory::resource::OnFailure<R, F>>() }
fn _512<R, F>() where R: Unpin, F: Unpin { fn is<R, F, X>() where R: Unpin, F: Unpin, X: ?Sized + Unpin {} is::<R, F, gpushuffle_memory::resource::OnFailure<R, F>>() }
fn _513<R, F>() where R: UnwindSafe, F: UnwindSafe { fn is<R, F, X>() where R: UnwindSafe, F: UnwindSafe, X: ?Sized + UnwindSafe {} is::<R, F, gpushuffle_memory::resource::OnFailure<R, F>>() }
fn _514<R, F>() where R: gpushuffle_memory::resource::MemoryResource, F: Fn(usize) -> bool + Send + Sync { fn is<R, F, X>() where R: gpushuffle_memory::resource::MemoryResource, F: Fn(usize) -> bool + Send + Sync, X: ?Sized + gpushuffle_memory::resource::MemoryResource {} is::<R, F, gpushuffle_memory::resource::OnFailure<R, F>>() }
fn _515() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + Default + gpushuffle_memory::resource::MemoryResource {} is::<gpushuffle_memory::resource::Pageable>() }
fn _516() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + gpushuffle_memory::resource::MemoryResource {} is::<gpushuffle_memory::resource::Pinned>() }
fn _517<R>() where R: Debug + gpushuffle_memory::resource::MemoryResource { fn is<R, X>() where R: Debug + gpushuffle_memory::resource::MemoryResource, X: ?Sized + Debug {} is::<R, gpushuffle_memory::resource::Pool<R>>() }
fn _518<R>() where R: Unpin, R: gpushuffle_memory::resource::MemoryResource { fn is<R, X>() where R: Unpin, R: gpushuffle_memory::resource::MemoryResource, X: ?Sized + Unpin {} is::<R, gpushuffle_memory::resource::Pool<R>>() }
fn _519<R>() where R: gpushuffle_memory::resource::MemoryResource { fn is<R, X>() where R: gpushuffle_memory::resource::MemoryResource, X: ?Sized + Send + Sync + gpushuffle_memory::resource::MemoryResource {} is::<R, gpushuffle_memory::resource::Pool<R>>() }
fn _520<R>() where R: Debug + gpushuffle_memory::resource::MemoryResource { fn is<R, X>() where R: Debug + gpushuffle_memory::resource::MemoryResource, X: ?Sized + Debug {} is::<R, gpushuffle_memory::resource::PoolBuilder<R>>() }
fn _521<R>() where R: Unpin, R: gpushuffle_memory::resource::MemoryResource { fn is<R, X>() where R: Unpin, R: gpushuffle_memory::resource::MemoryResource, X: ?Sized + Unpin {} is::<R, gpushuffle_memory::resource::PoolBuilder<R>>() }
fn _522<R>() where R: gpushuffle_memory::resource::MemoryResource { fn is<R, X>() where R: gpushuffle_memory::resource::MemoryResource, X: ?Sized + Send + Sync {} is::<R, gpushuffle_memory::resource::PoolBuilder<R>>() }
fn _523() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_memory::resource::Scope>() }
fn _524<R>() where R: Debug { fn is<R, X>() where R: Debug, X: ?Sized + Debug {} is::<R, gpushuffle_memory::resource::Statistics<R>>() }
fn _525<R>() where R: Send { fn is<R, X>() where R: Send, X: ?Sized + Send {} is::<R, gpushuffle_memory::resource::Statistics<R>>() }
fn _526<R>() where R: Sync { fn is<R, X>() where R: Sync, X: ?Sized + Sync {} is::<R, gpushuffle_memory::resource::Statistics<R>>() }
fn _527<R>() where R: Unpin { fn is<R, X>() where R: Unpin, X: ?Sized + Unpin {} is::<R, gpushuffle_memory::resource::Statistics<R>>() }
fn _528<R>() where R: gpushuffle_memory::resource::MemoryResource { fn is<R, X>() where R: gpushuffle_memory::resource::MemoryResource, X: ?Sized + gpushuffle_memory::resource::MemoryResource {} is::<R, gpushuffle_memory::resource::Statistics<R>>() }
fn _529() { fn is<X>() where X: ?Sized + gpushuffle_memory::SpillStorage {} is::<std::fs::File>() }
fn _530<R>() where R: gpushuffle_memory::resource::MemoryResource + ?Sized { fn is<R, X>() where R: gpushuffle_memory::resource::MemoryResource + ?Sized, X: ?Sized + gpushuffle_memory::resource::MemoryResource {} is::<R, std::sync::Arc<R>>() }
fn _531(f0: gpushuffle::Error) -> gpushuffle_ops::Error { gpushuffle_ops::Error::Shuffle(f0) }
fn _532() -> gpushuffle_ops::Error { gpushuffle_ops::Error::NotHashed }
fn _533(left: usize, right: usize) -> gpushuffle_ops::Error { gpushuffle_ops::Error::KeyCount { left, right } }
fn _534(left: String, left_type: arrow_schema::DataType, right: String, right_type: arrow_schema::DataType) -> gpushuffle_ops::Error { gpushuffle_ops::Error::KeyTypes { left, left_type, right, right_type } }
fn _535(side: gpushuffle_ops::Side, kind: gpushuffle_ops::JoinKind) -> gpushuffle_ops::Error { gpushuffle_ops::Error::CannotBroadcast { side, kind } }
fn _536(text: String) -> gpushuffle_ops::Error { gpushuffle_ops::Error::InvalidAggregate { text } }
fn _537(function: &'static str, column: String, data_type: arrow_schema::DataType) -> gpushuffle_ops::Error { gpushuffle_ops::Error::UnsupportedAggregate { function, column, data_type } }
fn _538(name: String) -> gpushuffle_ops::Error { gpushuffle_ops::Error::DuplicateColumn { name } }
fn _539(column: String, data_type: arrow_schema::DataType) -> gpushuffle_ops::Error { gpushuffle_ops::Error::SumOverflow { column, data_type } }
fn _540(partition: gpushuffle_partition::PartitionId, cause: gpushuffle::Error) -> gpushuffle_ops::Error { gpushuffle_ops::Error::PartitionLost { partition, cause } }
fn _541() -> gpushuffle_ops::Error { gpushuffle_ops::Error::RowTooLarge }
fn _542<T, E>(a: gpushuffle_ops::Result<T, E>) -> std::result::Result<T, E> { a }
fn _543() -> gpushuffle_ops::Aggregate { gpushuffle_ops::Aggregate::CountRows }
fn _544(f0: gpushuffle_partition::Column) -> gpushuffle_ops::Aggregate { gpushuffle_ops::Aggregate::Count(f0) }
fn _545(f0: gpushuffle_partition::Column) -> gpushuffle_ops::Aggregate { gpushuffle_ops::Aggregate::Sum(f0) }
fn _546(f0: gpushuffle_partition::Column) -> gpushuffle_ops::Aggregate { gpushuffle_ops::Aggregate::Min(f0) }
fn _547(f0: gpushuffle_partition::Column) -> gpushuffle_ops::Aggregate { gpushuffle_ops::Aggregate::Max(f0) }
fn _548(f0: gpushuffle_partition::Column) -> gpushuffle_ops::Aggregate { gpushuffle_ops::Aggregate::Mean(f0) }
fn _549() -> gpushuffle_ops::Broadcast { gpushuffle_ops::Broadcast::Auto }
fn _550() -> gpushuffle_ops::Broadcast { gpushuffle_ops::Broadcast::Never }
fn _551() -> gpushuffle_ops::Broadcast { gpushuffle_ops::Broadcast::Left }
fn _552() -> gpushuffle_ops::Broadcast { gpushuffle_ops::Broadcast::Right }
fn _553() -> gpushuffle_ops::JoinKind { gpushuffle_ops::JoinKind::Inner }
fn _554() -> gpushuffle_ops::JoinKind { gpushuffle_ops::JoinKind::Left }
fn _555() -> gpushuffle_ops::JoinKind { gpushuffle_ops::JoinKind::Full }
fn _556() -> gpushuffle_ops::JoinKind { gpushuffle_ops::JoinKind::Semi }
fn _557() -> gpushuffle_ops::JoinKind { gpushuffle_ops::JoinKind::Anti }
fn _558() -> gpushuffle_ops::Side { gpushuffle_ops::Side::Left }
fn _559() -> gpushuffle_ops::Side { gpushuffle_ops::Side::Right }
fn _560(a: gpushuffle_ops::Side) { match a { gpushuffle_ops::Side::Left { .. } | gpushuffle_ops::Side::Right { .. } => {} } }
fn _561(a: &gpushuffle_ops::Error) -> gpushuffle_memory::ErrorKind { gpushuffle_ops::Error::kind(a) }
fn _562(a: &gpushuffle_ops::Error) -> Option<gpushuffle_comm::Rank> { gpushuffle_ops::Error::rank(a) }
fn _563(a: &gpushuffle_ops::Error) -> bool { gpushuffle_ops::Error::is_out_of_memory(a) }
fn _564(a: &gpushuffle_memory::Context, b: arrow_schema::SchemaRef, c: &gpushuffle_partition::Partitioning, d: &[gpushuffle_ops::Aggregate]) -> gpushuffle_ops::Result<gpushuffle_ops::GroupBy> { gpushuffle_ops::GroupBy::new(a, b, c, d) }
fn _565(a: &gpushuffle_comm::Communicator, b: u64, c: arrow_schema::SchemaRef, d: &gpushuffle_partition::Partitioning, e: &[gpushuffle_ops::Aggregate]) -> gpushuffle_ops::Result<gpushuffle_ops::GroupBy> { gpushuffle_ops::GroupBy::across(a, b, c, d, e) }
fn _566<'a>(a: &gpushuffle_ops::GroupBy, b: impl Into<gpushuffle_partition::Rows<'a>>) -> gpushuffle_ops::Result<()> { gpushuffle_ops::GroupBy::insert(a, b) }
fn _567(a: &gpushuffle_ops::GroupBy) -> gpushuffle_ops::Result<()> { gpushuffle_ops::GroupBy::finish_inserting(a) }
fn _568<'s>(a: &'s gpushuffle_ops::GroupBy) -> &'s gpushuffle_ops::Results { gpushuffle_ops::GroupBy::results(a) }
fn _569(a: &gpushuffle_memory::Context, b: arrow_schema::SchemaRef, c: &gpushuffle_partition::Partitioning) -> gpushuffle_ops::Result<gpushuffle_ops::Distinct> { gpushuffle_ops::Distinct::new(a, b, c) }
fn _570(a: &gpushuffle_comm::Communicator, b: u64, c: arrow_schema::SchemaRef, d: &gpushuffle_partition::Partitioning) -> gpushuffle_ops::Result<gpushuffle_ops::Distinct> { gpushuffle_ops::Distinct::across(a, b, c, d) }
fn _571<'a>(a: &gpushuffle_ops::Distinct, b: impl Into<gpushuffle_partition::Rows<'a>>) -> gpushuffle_ops::Result<()> { gpushuffle_ops::Distinct::insert(a, b) }
fn _572(a: &gpushuffle_ops::Distinct) -> gpushuffle_ops::Result<()> { gpushuffle_ops::Distinct::finish_inserting(a) }
fn _573<'s>(a: &'s gpushuffle_ops::Distinct) -> &'s gpushuffle_ops::Results { gpushuffle_ops::Distinct::results(a) }
const _: usize = gpushuffle_ops::JoinRule::MAX_BROADCAST_BYTES;
fn _574(a: gpushuffle_ops::JoinKind, b: gpushuffle_partition::Partitioning) -> gpushuffle_ops::JoinRule { gpushuffle_ops::JoinRule::new(a, b) }
fn _575(a: gpushuffle_ops::JoinRule, b: impl IntoIterator<Item = impl Into<gpushuffle_partition::Column>>) -> gpushuffle_ops::JoinRule { gpushuffle_ops::JoinRule::with_right_on(a, b) }
fn _576(a: gpushuffle_ops::JoinRule, b: bool) -> gpushuffle_ops::JoinRule { gpushuffle_ops::JoinRule::with_nulls_match(a, b) }
fn _577(a: gpushuffle_ops::JoinRule, b: gpushuffle_ops::Broadcast) -> gpushuffle_ops::JoinRule { gpushuffle_ops::JoinRule::with_broadcast(a, b) }
fn _578(a: gpushuffle_ops::JoinRule, b: usize, c: usize) -> gpushuffle_ops::JoinRule { gpushuffle_ops::JoinRule::with_sizes(a, b, c) }
fn _579(a: &gpushuffle_memory::Context, b: arrow_schema::SchemaRef, c: arrow_schema::SchemaRef, d: &gpushuffle_ops::JoinRule) -> gpushuffle_ops::Result<gpushuffle_ops::Join> { gpushuffle_ops::Join::new(a, b, c, d) }
fn _580(a: &gpushuffle_comm::Communicator, b: u64, c: arrow_schema::SchemaRef, d: arrow_schema::SchemaRef, e: &gpushuffle_ops::JoinRule) -> gpushuffle_ops::Result<gpushuffle_ops::Join> { gpushuffle_ops::Join::across(a, b, c, d, e) }
fn _581<'a>(a: &gpushuffle_ops::Join, b: impl Into<gpushuffle_partition::Rows<'a>>) -> gpushuffle_ops::Result<()> { gpushuffle_ops::Join::insert_left(a, b) }
fn _582<'a>(a: &gpushuffle_ops::Join, b: impl Into<gpushuffle_partition::Rows<'a>>) -> gpushuffle_ops::Result<()> { gpushuffle_ops::Join::insert_right(a, b) }
fn _583(a: &gpushuffle_ops::Join) -> gpushuffle_ops::Result<()> { gpushuffle_ops::Join::finish_inserting(a) }
fn _584(a: &gpushuffle_ops::Join) -> Option<gpushuffle_ops::Side> { gpushuffle_ops::Join::broadcast_side(a) }
fn _585<'s>(a: &'s gpushuffle_ops::Join) -> &'s gpushuffle_ops::Results { gpushuffle_ops::Join::results(a) }
fn _586<'s>(a: &'s gpushuffle_ops::Results) -> &'s arrow_schema::SchemaRef { gpushuffle_ops::Results::schema(a) }
fn _587<'s>(a: &'s gpushuffle_ops::Results) -> impl std::iter::ExactSizeIterator<Item = gpushuffle_partition::PartitionId> + use<> { gpushuffle_ops::Results::partitions(a) }
fn _588(a: &gpushuffle_ops::Results, b: usize) { gpushuffle_ops::Results::set_concurrency(a, b) }
fn _589(a: &gpushuffle_ops::Results, b: std::time::Duration) -> gpushuffle_ops::Result<()> { gpushuffle_ops::Results::wait(a, b) }
fn _590<T>(a: &gpushuffle_ops::Results, b: gpushuffle_partition::PartitionId, c: usize) -> gpushuffle_ops::Result<Option<T>> where T: gpushuffle::TableForm { gpushuffle_ops::Results::extract_piece::<T>(a, b, c) }
fn _591<T>(a: &gpushuffle_ops::Results, b: usize) -> gpushuffle_ops::Result<Option<(gpushuffle_partition::PartitionId, T)>> where T: gpushuffle::TableForm { gpushuffle_ops::Results::extract_any_piece::<T>(a, b) }
fn _592<T>(a: &gpushuffle_ops::Results) -> gpushuffle_ops::Result<T> where T: gpushuffle::TableForm { gpushuffle_ops::Results::empty_table::<T>(a) }
fn _593(a: &gpushuffle_ops::Results) { gpushuffle_ops::Results::cancel(a) }
fn _594() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + PartialEq + Eq + std::str::FromStr<Err = gpushuffle_ops::Error> {} is::<gpushuffle_ops::Aggregate>() }
fn _595() { fn is<X>() where X: ?Sized + From<gpushuffle_ops::Side> + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + Default + PartialEq + Eq {} is::<gpushuffle_ops::Broadcast>() }
fn _596() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_ops::Distinct>() }
fn _597() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + Debug + std::error::Error + Display + From<gpushuffle::Error> + From<gpushuffle_memory::Error> + From<gpushuffle_partition::Error> + From<gpushuffle_comm::Error> {} is::<gpushuffle_ops::Error>() }
fn _598() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_ops::GroupBy>() }
fn _599() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_ops::Join>() }
fn _600() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq + Display {} is::<gpushuffle_ops::JoinKind>() }
fn _601() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + PartialEq + Eq {} is::<gpushuffle_ops::JoinRule>() }
fn _602() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_ops::Results>() }
fn _603() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq + Display {} is::<gpushuffle_ops::Side>() }
fn _604(a: &gpushuffle_partition::ffi::ArrowDeviceArray) { if let gpushuffle_partition::ffi::ArrowDeviceArray { array: b, .. } = a { let _: *const arrow_array::ffi::FFI_ArrowArray = b; } }
fn _605(a: &gpushuffle_partition::ffi::ArrowDeviceArray) { if let gpushuffle_partition::ffi::ArrowDeviceArray { device_id: b, .. } = a { let _: *const i64 = b; } }
fn _606(a: &gpushuffle_partition::ffi::ArrowDeviceArray) { if let gpushuffle_partition::ffi::ArrowDeviceArray { device_type: b, .. } = a { let _: *const gpushuffle_partition::ffi::DeviceType = b; } }
fn _607(a: &gpushuffle_partition::ffi::ArrowDeviceArray) { if let gpushuffle_partition::ffi::ArrowDeviceArray { sync_event: b, .. } = a { let _: *const *mut std::ffi::c_void = b; } }
fn _608(f0: i32) -> gpushuffle_partition::ffi::DeviceType { gpushuffle_partition::ffi::DeviceType(f0) }
unsafe fn _609(a: &gpushuffle_memory::Context, b: arrow_schema::SchemaRef, c: std::sync::Arc<gpushuffle_partition::ffi::ArrowDeviceArray>) -> gpushuffle_partition::Result<arrow_array::RecordBatch> { gpushuffle_partition::ffi::import_batch(a, b, c) }
fn _610(a: &arrow_schema::SchemaRef, b: &arrow_schema::SchemaRef) -> gpushuffle_partition::Result<()> { gpushuffle_partition::ffi::check_schema(a, b) }
fn _611(a: &arrow_array::ffi::FFI_ArrowSchema) -> gpushuffle_partition::Result<arrow_schema::SchemaRef> { gpushuffle_partition::ffi::import_schema(a) }
fn _612(f0: gpushuffle_memory::Error) -> gpushuffle_partition::Error { gpushuffle_partition::Error::Memory(f0) }
fn _613(column: gpushuffle_partition::Column, columns: Vec<String>) -> gpushuffle_partition::Error { gpushuffle_partition::Error::UnknownColumn { column, columns } }
fn _614(name: String) -> gpushuffle_partition::Error { gpushuffle_partition::Error::AmbiguousColumn { name } }
fn _615() -> gpushuffle_partition::Error { gpushuffle_partition::Error::NoKeys }
fn _616(count: usize) -> gpushuffle_partition::Error { gpushuffle_partition::Error::PartitionCount { count } }
fn _617() -> gpushuffle_partition::Error { gpushuffle_partition::Error::NoOwners }
fn _618(option: &'static str) -> gpushuffle_partition::Error { gpushuffle_partition::Error::MisplacedOption { option } }
fn _619(column: String, data_type: arrow_schema::DataType) -> gpushuffle_partition::Error { gpushuffle_partition::Error::UnsupportedType { column, data_type } }
fn _620(column: String) -> gpushuffle_partition::Error { gpushuffle_partition::Error::NestedTooDeeply { column } }
fn _621(column: String, data_type: arrow_schema::DataType, function: gpushuffle_partition::HashFunction) -> gpushuffle_partition::Error { gpushuffle_partition::Error::UnsupportedKey { column, data_type, function } }
fn _622(column: String, data_type: arrow_schema::DataType) -> gpushuffle_partition::Error { gpushuffle_partition::Error::UnsupportedIds { column, data_type } }
fn _623(column: String, value: Option<i128>, count: usize) -> gpushuffle_partition::Error { gpushuffle_partition::Error::InvalidPartitionId { column, value, count } }
fn _624(reason: String) -> gpushuffle_partition::Error { gpushuffle_partition::Error::InvalidOffsets { reason } }
fn _625(column: String, entries: usize, most: usize) -> gpushuffle_partition::Error { gpushuffle_partition::Error::DictionaryOverflow { column, entries, most } }
fn _626(difference: String) -> gpushuffle_partition::Error { gpushuffle_partition::Error::SchemaMismatch { difference } }
fn _627(table: String, expected: String) -> gpushuffle_partition::Error { gpushuffle_partition::Error::WrongDevice { table, expected } }
fn _628(reason: &'static str) -> gpushuffle_partition::Error { gpushuffle_partition::Error::InvalidPacked { reason } }
fn _629(reason: String) -> gpushuffle_partition::Error { gpushuffle_partition::Error::InvalidSchema { reason } }
fn _630(reason: String) -> gpushuffle_partition::Error { gpushuffle_partition::Error::InvalidArray { reason } }
fn _631(code: i32, message: String) -> gpushuffle_partition::Error { gpushuffle_partition::Error::StreamFailed { code, message } }
fn _632(row: usize, bytes: usize) -> gpushuffle_partition::Error { gpushuffle_partition::Error::RowTooLarge { row, bytes } }
fn _633(column: String, count: usize) -> gpushuffle_partition::Error { gpushuffle_partition::Error::OffsetOverflow { column, count } }
fn _634<T, E>(a: gpushuffle_partition::Result<T, E>) -> std::result::Result<T, E> { a }
fn _635(f0: String) -> gpushuffle_partition::Column { gpushuffle_partition::Column::Name(f0) }
fn _636(f0: usize) -> gpushuffle_partition::Column { gpushuffle_partition::Column::Index(f0) }
fn _637() -> gpushuffle_partition::HashFunction { gpushuffle_partition::HashFunction::Cudf }
fn _638() -> gpushuffle_partition::HashFunction { gpushuffle_partition::HashFunction::Spark }
fn _639() -> gpushuffle_partition::Ownership { gpushuffle_partition::Ownership::RoundRobin }
fn _640() -> gpushuffle_partition::Ownership { gpushuffle_partition::Ownership::Contiguous }
fn _641(f0: u32) -> gpushuffle_partition::PartitionId { gpushuffle_partition::PartitionId(f0) }
fn _642(f0: gpushuffle_partition::HashFunction) -> gpushuffle_partition::Scheme { gpushuffle_partition::Scheme::Hash(f0) }
fn _643() -> gpushuffle_partition::Scheme { gpushuffle_partition::Scheme::RoundRobin }
fn _644() -> gpushuffle_partition::Scheme { gpushuffle_partition::Scheme::ByColumn }
fn _645() -> gpushuffle_partition::Scheme { gpushuffle_partition::Scheme::ByOffsets }
fn _646<'a>(f0: &'a arrow_array::RecordBatch) -> gpushuffle_partition::Rows<'a> { gpushuffle_partition::Rows::Batch(f0) }
fn _647<'a>(f0: &'a gpushuffle_partition::Table) -> gpushuffle_partition::Rows<'a> { gpushuffle_partition::Rows::Table(f0) }
fn _648(a: &gpushuffle_partition::Partitioner) -> gpushuffle_partition::Backlog { gpushuffle_partition::Backlog::new(a) }
fn _649(a: &mut gpushuffle_partition::Backlog, b: &gpushuffle_partition::Packing<'_>) -> gpushuffle_partition::Result<bool> { gpushuffle_partition::Backlog::try_add(a, b) }
fn _650(a: &gpushuffle_partition::Backlog) -> usize { gpushuffle_partition::Backlog::num_rows(a) }
fn _651(a: &gpushuffle_partition::Backlog) -> bool { gpushuffle_partition::Backlog::is_full(a) }
fn _652<'a>(a: &'a gpushuffle_partition::Backlog, b: &'a gpushuffle_partition::Partitioner) -> gpushuffle_partition::Result<gpushuffle_partition::Packing<'a>> { gpushuffle_partition::Backlog::packing(a, b) }
fn _653(a: &mut gpushuffle_partition::Backlog) { gpushuffle_partition::Backlog::clear(a) }
fn _654(a: &gpushuffle_partition::Error) -> gpushuffle_memory::ErrorKind { gpushuffle_partition::Error::kind(a) }
fn _655(a: &gpushuffle_partition::Error) -> bool { gpushuffle_partition::Error::is_out_of_memory(a) }
const _: gpushuffle_partition::ffi::DeviceType = gpushuffle_partition::ffi::DeviceType::CPU;
const _: gpushuffle_partition::ffi::DeviceType = gpushuffle_partition::ffi::DeviceType::CUDA;
const _: gpushuffle_partition::ffi::DeviceType = gpushuffle_partition::ffi::DeviceType::CUDA_HOST;
const _: gpushuffle_partition::ffi::DeviceType = gpushuffle_partition::ffi::DeviceType::CUDA_MANAGED;
fn _656(a: &gpushuffle_memory::Device) -> gpushuffle_partition::ffi::DeviceType { gpushuffle_partition::ffi::DeviceType::of(a) }
fn _657() -> gpushuffle_partition::ffi::ArrowDeviceArray { gpushuffle_partition::ffi::ArrowDeviceArray::empty() }
fn _658(a: arrow_array::ffi::FFI_ArrowArray) -> gpushuffle_partition::ffi::ArrowDeviceArray { gpushuffle_partition::ffi::ArrowDeviceArray::on_host(a) }
fn _659(a: &arrow_array::RecordBatch) -> gpushuffle_partition::ffi::ArrowDeviceArray { gpushuffle_partition::ffi::ArrowDeviceArray::from_batch(a) }
fn _660(a: &gpushuffle_partition::ffi::ArrowDeviceArray) -> bool { gpushuffle_partition::ffi::ArrowDeviceArray::is_on_host(a) }
fn _661() -> gpushuffle_partition::ffi::ArrowDeviceArrayStream { gpushuffle_partition::ffi::ArrowDeviceArrayStream::empty() }
fn _662(a: gpushuffle_partition::ffi::DeviceType, b: arrow_schema::SchemaRef, c: impl IntoIterator<Item = std::io::Result<gpushuffle_partition::ffi::ArrowDeviceArray>, IntoIter: Send + 'static>) -> gpushuffle_partition::ffi::ArrowDeviceArrayStream { gpushuffle_partition::ffi::ArrowDeviceArrayStream::new(a, b, c) }
fn _663(a: &gpushuffle_partition::ffi::ArrowDeviceArrayStream) -> gpushuffle_partition::ffi::DeviceType { gpushuffle_partition::ffi::ArrowDeviceArrayStream::device_type(a) }
fn _664<'a>(a: &'a mut arrow_array::ffi_stream::FFI_ArrowArrayStream) -> gpushuffle_partition::ffi::StreamReader<'a> { <gpushuffle_partition::ffi::StreamReader<'a>>::of_host(a) }
fn _665<'a>(a: &'a mut gpushuffle_partition::ffi::ArrowDeviceArrayStream) -> gpushuffle_partition::ffi::StreamReader<'a> { <gpushuffle_partition::ffi::StreamReader<'a>>::of_device(a) }
fn _666<'a>(a: &mut gpushuffle_partition::ffi::StreamReader<'a>) -> gpushuffle_partition::Result<arrow_schema::SchemaRef> { <gpushuffle_partition::ffi::StreamReader<'a>>::schema(a) }
fn _667<'a>(a: &mut gpushuffle_partition::ffi::StreamReader<'a>) -> gpushuffle_partition::Result<Option<gpushuffle_partition::ffi::ArrowDeviceArray>> { <gpushuffle_partition::ffi::StreamReader<'a>>::next_array(a) }
fn _668(a: &gpushuffle_partition::Packed) -> usize { gpushuffle_partition::Packed::owner(a) }
fn _669<'s>(a: &'s gpushuffle_partition::Packed) -> &'s std::sync::Arc<gpushuffle_memory::Spillable> { gpushuffle_partition::Packed::data(a) }
fn _670(a: &gpushuffle_partition::Packed, b: gpushuffle_partition::PartitionId) -> gpushuffle_partition::Result<Option<gpushuffle_partition::Part>> { gpushuffle_partition::Packed::part(a, b) }
fn _671(a: &gpushuffle_partition::Packed, b: impl std::ops::RangeBounds<gpushuffle_partition::PartitionId>) -> gpushuffle_partition::Result<Vec<gpushuffle_partition::Part>> { gpushuffle_partition::Packed::parts(a, b) }
fn _672(a: &gpushuffle_partition::Packed) -> gpushuffle_partition::Result<Vec<u8>> { gpushuffle_partition::Packed::index_bytes(a) }
fn _673<'a>(a: gpushuffle_partition::Packing<'a>, b: &[usize]) -> gpushuffle_partition::Result<gpushuffle_partition::Packing<'a>> { <gpushuffle_partition::Packing<'a>>::split_at(a, b) }
fn _674<'a>(a: &mut gpushuffle_partition::Packing<'a>) -> gpushuffle_partition::Result<Option<Vec<gpushuffle_partition::Packed>>> { <gpushuffle_partition::Packing<'a>>::next_slice(a) }
fn _675<'a>(a: gpushuffle_partition::Packing<'a>) -> gpushuffle_partition::Result<Vec<gpushuffle_partition::Packed>> { <gpushuffle_partition::Packing<'a>>::finish(a) }
fn _676(a: &gpushuffle_partition::Part) -> gpushuffle_partition::PartitionId { gpushuffle_partition::Part::partition(a) }
fn _677(a: &gpushuffle_partition::Part) -> usize { gpushuffle_partition::Part::num_rows(a) }
fn _678(a: &gpushuffle_partition::Part, b: usize) -> (gpushuffle_partition::Part, gpushuffle_partition::Part) { gpushuffle_partition::Part::split_at(a, b) }
fn _679(a: &gpushuffle_partition::Part) -> std::ops::Range<usize> { gpushuffle_partition::Part::byte_range(a) }
fn _680<'s>(a: &'s gpushuffle_partition::Part) -> &'s gpushuffle_partition::Packed { gpushuffle_partition::Part::packed(a) }
fn _681(a: &gpushuffle_memory::Context, b: arrow_schema::SchemaRef, c: &gpushuffle_partition::Partitioning) -> gpushuffle_partition::Result<gpushuffle_partition::Partitioner> { gpushuffle_partition::Partitioner::new(a, b, c) }
fn _682(a: gpushuffle_partition::Partitioner, b: usize) -> gpushuffle_partition::Partitioner { gpushuffle_partition::Partitioner::for_capacity(a, b) }
fn _683<'s>(a: &'s gpushuffle_partition::Partitioner) -> &'s gpushuffle_memory::Context { gpushuffle_partition::Partitioner::context(a) }
fn _684<'s>(a: &'s gpushuffle_partition::Partitioner) -> &'s arrow_schema::SchemaRef { gpushuffle_partition::Partitioner::schema(a) }
fn _685<'s>(a: &'s gpushuffle_partition::Partitioner) -> &'s gpushuffle_partition::Partitioning { gpushuffle_partition::Partitioner::partitioning(a) }
fn _686<'a>(a: &'a gpushuffle_partition::Partitioner, b: impl Into<gpushuffle_partition::Rows<'a>>) -> gpushuffle_partition::Result<Vec<gpushuffle_partition::Packed>> { gpushuffle_partition::Partitioner::pack(a, b) }
fn _687<'a>(a: &'a gpushuffle_partition::Partitioner, b: impl Into<gpushuffle_partition::Rows<'a>>) -> gpushuffle_partition::Result<gpushuffle_partition::Packing<'a>> { gpushuffle_partition::Partitioner::packing(a, b) }
fn _688(a: &gpushuffle_partition::Partitioner, b: &[u8]) -> gpushuffle_partition::Result<gpushuffle_partition::Packed> { gpushuffle_partition::Partitioner::decode(a, b) }
fn _689(a: &gpushuffle_partition::Partitioner, b: &[u8], c: &gpushuffle_partition::Translation) -> gpushuffle_partition::Result<gpushuffle_partition::Packed> { gpushuffle_partition::Partitioner::decode_with(a, b, c) }
unsafe fn _690(a: &gpushuffle_partition::Partitioner, b: &[u8], c: std::sync::Arc<gpushuffle_memory::Spillable>, d: Option<&gpushuffle_partition::Translation>) -> gpushuffle_partition::Result<gpushuffle_partition::Packed> { gpushuffle_partition::Partitioner::assemble(a, b, c, d) }
fn _691(a: &gpushuffle_partition::Partitioner) -> gpushuffle_partition::Result<Vec<u8>> { gpushuffle_partition::Partitioner::dictionary_bytes(a) }
fn _692(a: &gpushuffle_partition::Partitioner, b: &[u8]) -> gpushuffle_partition::Result<gpushuffle_partition::Translation> { gpushuffle_partition::Partitioner::merge_dictionaries(a, b) }
fn _693(a: &gpushuffle_partition::Partitioner, b: &[gpushuffle_partition::Part]) -> gpushuffle_partition::Result<gpushuffle_partition::Table> { gpushuffle_partition::Partitioner::unpack(a, b) }
fn _694(a: &gpushuffle_partition::Partitioner, b: &[&[gpushuffle_partition::Part]]) -> gpushuffle_partition::Result<Vec<gpushuffle_partition::Table>> { gpushuffle_partition::Partitioner::unpack_many(a, b) }
fn _695(a: &gpushuffle_partition::Partitioner, b: &gpushuffle_partition::Part) -> gpushuffle_partition::Result<gpushuffle_partition::Part> { gpushuffle_partition::Partitioner::restore(a, b) }
fn _696(a: &gpushuffle_partition::Partitioner, b: &[gpushuffle_partition::Part]) -> gpushuffle_partition::Result<usize> { gpushuffle_partition::Partitioner::unpacked_bytes(a, b) }
fn _697(a: &gpushuffle_partition::Partitioner, b: &[gpushuffle_partition::Part], c: usize) -> gpushuffle_partition::Result<Vec<gpushuffle_partition::Part>> { gpushuffle_partition::Partitioner::leading_parts(a, b, c) }
fn _698(a: gpushuffle_partition::PartitionId) -> usize { gpushuffle_partition::PartitionId::index(a) }
fn _699(a: &gpushuffle_partition::Column, b: &arrow_schema::Schema) -> gpushuffle_partition::Result<usize> { gpushuffle_partition::Column::index_in(a, b) }
const _: usize = gpushuffle_partition::Partitioning::MAX_PARTITIONS;
fn _700(a: impl IntoIterator<Item = impl Into<gpushuffle_partition::Column>>, b: usize) -> gpushuffle_partition::Partitioning { gpushuffle_partition::Partitioning::hash(a, b) }
fn _701(a: usize) -> gpushuffle_partition::Partitioning { gpushuffle_partition::Partitioning::round_robin(a) }
fn _702(a: impl Into<gpushuffle_partition::Column>, b: usize) -> gpushuffle_partition::Partitioning { gpushuffle_partition::Partitioning::by_column(a, b) }
fn _703(a: usize) -> gpushuffle_partition::Partitioning { gpushuffle_partition::Partitioning::by_offsets(a) }
fn _704() -> gpushuffle_partition::Partitioning { gpushuffle_partition::Partitioning::single() }
fn _705(a: gpushuffle_partition::Partitioning, b: gpushuffle_partition::HashFunction) -> gpushuffle_partition::Partitioning { gpushuffle_partition::Partitioning::with_hash(a, b) }
fn _706(a: gpushuffle_partition::Partitioning, b: u32) -> gpushuffle_partition::Partitioning { gpushuffle_partition::Partitioning::with_seed(a, b) }
fn _707(a: gpushuffle_partition::Partitioning, b: u64) -> gpushuffle_partition::Partitioning { gpushuffle_partition::Partitioning::starting_at(a, b) }
fn _708(a: gpushuffle_partition::Partitioning, b: usize) -> gpushuffle_partition::Partitioning { gpushuffle_partition::Partitioning::with_owners(a, b) }
fn _709(a: gpushuffle_partition::Partitioning, b: gpushuffle_partition::Ownership) -> gpushuffle_partition::Partitioning { gpushuffle_partition::Partitioning::with_ownership(a, b) }
fn _710(a: &gpushuffle_partition::Partitioning) -> gpushuffle_partition::Ownership { gpushuffle_partition::Partitioning::ownership(a) }
fn _711(a: &gpushuffle_partition::Partitioning) -> gpushuffle_partition::Scheme { gpushuffle_partition::Partitioning::scheme(a) }
fn _712<'s>(a: &'s gpushuffle_partition::Partitioning) -> &'s [gpushuffle_partition::Column] { gpushuffle_partition::Partitioning::on(a) }
fn _713(a: &gpushuffle_partition::Partitioning) -> u32 { gpushuffle_partition::Partitioning::seed(a) }
fn _714(a: &gpushuffle_partition::Partitioning) -> u64 { gpushuffle_partition::Partitioning::start(a) }
fn _715(a: &gpushuffle_partition::Partitioning) -> usize { gpushuffle_partition::Partitioning::partitions(a) }
fn _716(a: &gpushuffle_partition::Partitioning, b: gpushuffle_partition::PartitionId) -> usize { gpushuffle_partition::Partitioning::owner_of(a, b) }
fn _717<'s>(a: &'s gpushuffle_partition::Partitioning, b: usize) -> impl std::iter::ExactSizeIterator<Item = gpushuffle_partition::PartitionId> + use<> { gpushuffle_partition::Partitioning::owned_by(a, b) }
fn _718<'t>(a: gpushuffle_partition::Rows<'t>) -> usize { <gpushuffle_partition::Rows<'t>>::num_rows(a) }
unsafe fn _719(a: &gpushuffle_memory::Context, b: arrow_schema::SchemaRef, c: std::sync::Arc<gpushuffle_partition::ffi::ArrowDeviceArray>) -> gpushuffle_partition::Result<gpushuffle_partition::Table> { gpushuffle_partition::Table::from_device_array(a, b, c) }
fn _720(a: &gpushuffle_partition::Table, b: std::ops::Range<usize>) -> gpushuffle_partition::Result<gpushuffle_partition::Table> { gpushuffle_partition::Table::slice(a, b) }
fn _721(a: &gpushuffle_partition::Table) -> gpushuffle_partition::Result<gpushuffle_partition::ffi::ArrowDeviceArray> { gpushuffle_partition::Table::to_device_array(a) }
fn _722(a: &gpushuffle_memory::Context, b: &arrow_array::RecordBatch) -> gpushuffle_partition::Result<gpushuffle_partition::Table> { gpushuffle_partition::Table::from_batch(a, b) }
fn _723(a: &gpushuffle_partition::Table) -> gpushuffle_partition::Result<arrow_array::RecordBatch> { gpushuffle_partition::Table::to_batch(a) }
fn _724<'s>(a: &'s gpushuffle_partition::Table) -> &'s gpushuffle_memory::Context { gpushuffle_partition::Table::context(a) }
fn _725<'s>(a: &'s gpushuffle_partition::Table) -> &'s arrow_schema::SchemaRef { gpushuffle_partition::Table::schema(a) }
fn _726(a: &gpushuffle_partition::Table) -> usize { gpushuffle_partition::Table::num_rows(a) }
fn _727(a: &gpushuffle_partition::Table) -> usize { gpushuffle_partition::Table::num_bytes(a) }
fn _728() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_partition::Backlog>() }
fn _729() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + PartialEq + Eq + From<&'static str> + From<String> + From<usize> + Display {} is::<gpushuffle_partition::Column>() }
fn _730() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + Debug + std::error::Error + Display + From<gpushuffle_memory::Error> {} is::<gpushuffle_partition::Error>() }
fn _731() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + Default + PartialEq + Eq + Display {} is::<gpushuffle_partition::HashFunction>() }
fn _732() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + Default + PartialEq + Eq {} is::<gpushuffle_partition::Ownership>() }
fn _733() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + Debug {} is::<gpushuffle_partition::Packed>() }
fn _734<'a>() { fn is<'a, X>() where X: ?Sized + Send + Sync + Unpin {} is::<gpushuffle_partition::Packing<'a>>() }
fn _735() { fn is<X>() where X: ?Sized + Debug {} is::<gpushuffle_partition::Packing<'static>>() }
fn _736() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + Debug {} is::<gpushuffle_partition::Part>() }
fn _737() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord + Hash + Display {} is::<gpushuffle_partition::PartitionId>() }
fn _738() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Debug {} is::<gpushuffle_partition::Partitioner>() }
fn _739() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + PartialEq + Eq {} is::<gpushuffle_partition::Partitioning>() }
fn _740<'a>() { fn is<'a, X>() where X: ?Sized + Send + Sync + Unpin + Clone + Copy + Debug + From<&'a arrow_array::RecordBatch> + From<&'a gpushuffle_partition::Table> {} is::<gpushuffle_partition::Rows<'a>>() }
fn _741() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq {} is::<gpushuffle_partition::Scheme>() }
fn _742() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + Debug {} is::<gpushuffle_partition::Table>() }
fn _743() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + Clone + Debug {} is::<gpushuffle_partition::Translation>() }
fn _744() { fn is<X>() where X: ?Sized + Unpin + UnwindSafe + Debug + Send + Sync + RefUnwindSafe {} is::<gpushuffle_partition::ffi::ArrowDeviceArray>() }
fn _745() { fn is<X>() where X: ?Sized + Unpin + UnwindSafe + RefUnwindSafe + Debug + Send {} is::<gpushuffle_partition::ffi::ArrowDeviceArrayStream>() }
fn _746() { fn is<X>() where X: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Copy + Debug + PartialEq + Eq {} is::<gpushuffle_partition::ffi::DeviceType>() }
fn _747<'a>() { fn is<'a, X>() where X: ?Sized + Send + Unpin + RefUnwindSafe {} is::<gpushuffle_partition::ffi::StreamReader<'a>>() }
fn _748() { fn is<X>() where X: ?Sized + Debug {} is::<gpushuffle_partition::ffi::StreamReader<'static>>() }
