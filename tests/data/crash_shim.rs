//! Preloaded into tuslock, this kills it just before its `CRASH_AT`th change to a folder.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

const RTLD_NEXT: *mut c_void = -1_isize as _;
const SIGKILL: c_int = 9;

static STEPS: AtomicUsize = AtomicUsize::new(1);

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn raise(signal: c_int) -> c_int;
}

macro_rules! step {
    ($name:ident($($argument:ident: $type:ty),+)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),+) -> c_int {
            if std::env::var("CRASH_AT") == Ok(STEPS.fetch_add(1, Ordering::SeqCst).to_string()) {
                raise(SIGKILL);
            }
            // SAFETY: the next symbol of this name is libc's, which has this signature.
            unsafe {
                let real = dlsym(RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast());
                std::mem::transmute::<_, unsafe extern "C" fn($($type),+) -> c_int>(real)($($argument),+)
            }
        }
    };
}

step!(mkdirat(folder: c_int, name: *const c_char, mode: c_uint));
step!(unlinkat(folder: c_int, name: *const c_char, flags: c_int));
step!(renameat(folder: c_int, name: *const c_char, to_folder: c_int, to_name: *const c_char));
// It follows each creation of a file or folder, before anything is written there.
step!(fchmod(entry: c_int, mode: c_uint));
