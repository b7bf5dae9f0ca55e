//! Puts the library's options in the environment while other threads may be reading it.

use std::ffi::{CStr, CString, c_char};
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// Sets variables, of which the last of a name wins. Names and values must hold no NUL.
///
/// `setenv` may free the table that another thread's `getenv` is walking. This builds a new table,
/// publishes it with one store and frees nothing, so a reader sees the old one or the new one, whole.
pub(crate) fn set(variables: &[(String, String)]) {
    static WRITER: Mutex<()> = Mutex::new(());
    let _writer = super::mutex::lock(&WRITER);
    if variables.iter().all(|(name, value)| std::env::var_os(name).is_some_and(|v| v == **value)) {
        return;
    }

    // SAFETY: `environ` is an aligned pointer that lives for ever. Code that writes it by other
    // means (`set_var`) is `unsafe`, and must exclude all other threads' use of the environment.
    let published = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let mut table = Vec::new();
    let mut cursor = published.load(Ordering::Acquire);
    // SAFETY: the table, if there is one, is a run of pointers that ends with a null one.
    while let Some(&entry) = unsafe { cursor.as_ref() }.filter(|entry| !entry.is_null()) {
        table.push(entry);
        cursor = cursor.wrapping_add(1);
    }
    for (name, value) in variables {
        let prefix = format!("{name}=");
        // SAFETY: every entry is a C string that is never freed.
        table.retain(|&e| !unsafe { CStr::from_ptr(e) }.to_bytes().starts_with(prefix.as_bytes()));
        table.push(CString::new(prefix + value).expect("checked to hold no NUL").into_raw());
    }
    table.push(std::ptr::null_mut());
    published.store(table.leak().as_mut_ptr(), Ordering::Release);
}

#[cfg(test)]
mod tests {
    #[test]
    fn variables_are_added_and_replaced_and_the_rest_stay() {
        let before = std::env::vars_os().count();
        let name = "NVSHMEM_RS_ENVIRONMENT_TEST";
        super::set(&[(name.into(), "1".into())]);
        super::set(&[(name.into(), "2".into()), (name.into(), "a=b".into())]);
        assert_eq!(std::env::var(name).unwrap(), "a=b");
        assert_eq!(std::env::vars_os().count(), before + 1);
    }
}
