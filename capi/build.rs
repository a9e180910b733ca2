//! Sets how the shared library is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The interface only grows, so this number stays whatever the version.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgpushuffle.so.0");
    // A result's release callback and our threads may outlive the caller's `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
