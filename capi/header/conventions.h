/*
 * gpushuffle: a multi-GPU, out-of-core shuffle for Arrow tables. Apache-2.0.
 * Generated from the gpushuffle-capi crate. Do not edit.
 *
 * Statuses   A call returns GSH_OK or why it failed. If it fails and `error` is not null, `*error`
 *            is set to an object to free with gsh_error_free. Outputs are written only on success,
 *            and a call that fails takes ownership of nothing unless its comment says so.
 * Pointers   A null pointer is an error, unless the declaration allows it or it has a length of
 *            zero. Any other must be aligned, valid during the call, and as long as its type or
 *            length says. Strings end with a zero. The library keeps no pointer after the call,
 *            unless the declaration says so.
 * Handles    Free each handle once, when no call is using it. Every `_free` accepts null. The
 *            order does not matter: an object keeps alive what it needs. A handle that a call has
 *            consumed must still be freed. Any threads may use a thread-safe handle at once.
 * Structs    Set `struct_size` to the struct's sizeof, for outputs too, and the rest to zero, which
 *            is each option's default. Such structs grow in later versions. The library refuses a
 *            size that no version has had, and a nonzero field that it does not know.
 * Callbacks  Any threads may call them at once. They must not throw or longjmp, and must not call
 *            the library unless their declaration allows it. The callbacks of Arrow's structs may
 *            call the library. `user_data` must live until `destroy` is called.
 * Timeouts   A negative `timeout_ms` is no timeout.
 * Tables     A table is a struct array with a child for each column, and no null rows. It must be
 *            valid Arrow data of the schema that is passed with it, or of its stream's. A call that
 *            takes an array moves it on success and releases it before returning, once the device
 *            has finished with it. On failure the array is untouched, and still the caller's.
 *            Schemas are only read. The caller releases each array and schema that it is given.
 *            Releasing an array on a GPU waits for all the work that is queued there, unless
 *            gsh_table_set_consumer_stream has named the caller's stream.
 */
