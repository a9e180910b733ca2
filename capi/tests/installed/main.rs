//! The library as C and C++ programs get it: installed into a prefix, and built against from there.

mod abi;
mod declarations;
mod examples;
mod header;
mod programs;
mod support;
