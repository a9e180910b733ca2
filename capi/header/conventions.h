/*
 * gpushuffle: a multi-GPU, out-of-core shuffle for Arrow tables. Apache-2.0.
 * Generated from the gpushuffle-capi crate. Do not edit.
 *
 * Statuses   A call returns GSH_OK or why it failed. If it fails and `error` is not null, `*error`
 *            is set to an object to free with gsh_error_free. Outputs are written only on success,
 *            and a call that fails takes nothing from the caller unless it says so.
 * Pointers   A null pointer is an error, unless the declaration allows it or it has a length of
 *            zero. Any other must be aligned, live, and as long as its type or length says. The
 *            library keeps none past the call, unless the declaration says so.
 * Handles    Free each once, with its `_free`, which accepts null, when no call is using it. The
 *            order does not matter: an object keeps alive what it needs. A handle that a call has
 *            used up must still be freed.
 * Structs    Set `struct_size` to the struct's sizeof, for outputs too, and the rest to zero, which
 *            is each option's default. Such structs grow in later versions. A library refuses a
 *            size that no version has had, and a field that it does not know unless that is zero.
 * Callbacks  Any threads may call them at once. They must not throw, jump out, or call the library
 *            unless their declaration allows it. `user_data` must live until `destroy` is called.
 *            Those of Arrow's structs may call the library.
 * Timeouts   A negative `timeout_ms` is no timeout.
 * Tables     A table is a struct array with a child for each column, and no null rows. A call that
 *            takes an array moves it on success and releases it before returning, once the device
 *            has finished with it. On failure the array is untouched, and still the caller's.
 *            Schemas are only read. The caller releases each array and schema that it is given.
 *            Releasing one on a GPU waits for all the work that is queued there, unless
 *            gsh_table_set_consumer_stream has named the caller's stream.
 */
