//! Preloaded into tuslock, this interrupts it just before a change to a folder.
//!
//! - `CRASH_AT=N` kills it before its Nth change.
//! - `STOP_BEFORE=NAME` stops it before it first removes or renames the entry `NAME`. A `*` at the
//!   start of `NAME` stands for any text.
//! - `STOP_BEFORE_LOCKING=NAME` stops it before it first calls `flock` on the file `NAME`.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

const RTLD_NEXT: *mut c_void = -1_isize as _;
const SIGKILL: c_int = 9;
const SIGSTOP: c_int = 19;

static STEPS: AtomicUsize = AtomicUsize::new(1);
static HAS_STOPPED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn raise(signal: c_int) -> c_int;
}

fn stop_if_named_by(variable: &str, entry: &[u8]) {
    let is_awaited = std::env::var(variable).is_ok_and(|name| match name.strip_prefix('*') {
        Some(suffix) => entry.ends_with(suffix.as_bytes()),
        None => entry == name.as_bytes(),
    });
    if is_awaited && !HAS_STOPPED.swap(true, Ordering::SeqCst) {
        raise(SIGSTOP);
    }
}

macro_rules! step {
    ($name:ident($($argument:ident: $type:ty),+) $(removes $entry:ident)?) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),+) -> c_int {
            if std::env::var("CRASH_AT") == Ok(STEPS.fetch_add(1, Ordering::SeqCst).to_string()) {
                raise(SIGKILL);
            }
            // SAFETY: the caller passes a C string.
            $(stop_if_named_by("STOP_BEFORE", unsafe { CStr::from_ptr($entry) }.to_bytes());)?
            // SAFETY: the next symbol of this name is libc's, which has this signature.
            unsafe {
                let real = dlsym(RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast());
                std::mem::transmute::<_, unsafe extern "C" fn($($type),+) -> c_int>(real)($($argument),+)
            }
        }
    };
}

step!(mkdirat(folder: c_int, name: *const c_char, mode: c_uint));
step!(unlinkat(folder: c_int, name: *const c_char, flags: c_int) removes name);
step!(renameat(folder: c_int, name: *const c_char, to_folder: c_int, to_name: *const c_char) removes name);
// It follows each creation of a file or folder, before anything is written there.
step!(fchmod(entry: c_int, mode: c_uint));

#[unsafe(no_mangle)]
extern "C" fn flock(file: c_int, operation: c_int) -> c_int {
    let path = std::fs::read_link(format!("/proc/self/fd/{file}")).unwrap_or_default();
    let name = path.file_name().unwrap_or_default();
    stop_if_named_by("STOP_BEFORE_LOCKING", name.as_encoded_bytes());
    // SAFETY: the next symbol of this name is libc's, which has this signature.
    unsafe {
        let real = dlsym(RTLD_NEXT, c"flock".as_ptr());
        std::mem::transmute::<_, extern "C" fn(c_int, c_int) -> c_int>(real)(file, operation)
    }
}
