// SPDX-License-Identifier: GPL-2.0

//! debugfs files that keep the module loaded while they are open.
//!
//! Those of `kernel::debugfs` have no owner, so closing one after `rmmod` reads freed memory.

use core::marker::PhantomData;
use kernel::{
    bindings,
    error::from_err_ptr,
    fmt::{
        self,
        Write, //
    },
    prelude::*,
    str::Formatter,
    uaccess::{
        UserSlice,
        UserSliceWriter, //
    }, //
};

/// The most bytes that a setting takes, white space included.
const SETTING: usize = 64;

pub(crate) trait File: Send + Sync + 'static {
    const NAME: &CStr;
    const MODE: u16 = 0o400;

    fn read(&self, to: &mut UserSliceWriter, offset: &mut i64) -> Result<usize>;

    /// Takes what was written, less the white space around it.
    fn write(&self, _word: &str) -> Result {
        Err(EINVAL)
    }
}

/// Does [`File::read`] for a file whose whole content is `value`.
pub(crate) fn show(
    value: fmt::Arguments<'_>,
    to: &mut UserSliceWriter,
    offset: &mut i64,
) -> Result<usize> {
    let mut bytes = [0; SETTING];
    let mut text = Formatter::new(&mut bytes);
    text.write_fmt(value)?;
    let length = text.bytes_written();
    to.write_slice_file(&bytes[..length], offset)
}

/// A directory at the top of debugfs, which owns its files.
///
/// # Invariants
///
/// `dentry` is a debugfs directory of ours, and the data of each of its files is in `files`.
pub(crate) struct Directory {
    dentry: *mut bindings::dentry,
    files: KVec<KBox<dyn Send + Sync>>,
}

// SAFETY: Any task may remove a debugfs directory.
unsafe impl Send for Directory {}

// SAFETY: A shared reference gives access to nothing.
unsafe impl Sync for Directory {}

impl Directory {
    pub(crate) fn new(name: &CStr) -> Result<Self> {
        // SAFETY: `name` is a C string, and no parent stands for the top.
        let dentry = from_err_ptr(unsafe {
            bindings::debugfs_create_dir(name.as_char_ptr(), core::ptr::null_mut())
        })?;
        // INVARIANT: We have just made it, and it is empty.
        Ok(Self {
            dentry,
            files: KVec::new(),
        })
    }

    pub(crate) fn add<F: File>(&mut self, file: F) -> Result {
        let file = KBox::new(file, GFP_KERNEL)?;
        let data = core::ptr::from_ref::<F>(&file).cast_mut().cast();
        // INVARIANT: The data is kept before the file appears.
        self.files.push(file, GFP_KERNEL)?;
        // SAFETY: By the type invariant, `dentry` is a directory, and `data` outlives it. The
        // operations are those for its type, and constant.
        from_err_ptr(unsafe {
            bindings::debugfs_create_file_full(
                F::NAME.as_char_ptr(),
                F::MODE,
                self.dentry,
                data,
                core::ptr::null(),
                Operations::<F>::TABLE,
            )
        })?;
        Ok(())
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, `dentry` is ours. This waits for running operations and
        // bars new ones, so `files` may go afterwards.
        unsafe { bindings::debugfs_remove(self.dentry) };
    }
}

struct Operations<F>(PhantomData<F>);

#[allow(improper_ctypes, reason = "depends on the configuration")]
extern "C" {
    static mut __this_module: bindings::module;
}

impl<F: File> Operations<F> {
    const TABLE: &bindings::file_operations = &bindings::file_operations {
        owner: &raw mut __this_module,
        open: Some(bindings::simple_open),
        read: Some(Self::read),
        write: Some(Self::write),
        llseek: Some(bindings::default_llseek),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// Only debugfs may call this, for a file that [`Directory::add`] made from an `F`.
    unsafe extern "C" fn read(
        file: *mut bindings::file,
        buffer: *mut c_char,
        count: usize,
        offset: *mut bindings::loff_t,
    ) -> isize {
        // SAFETY: `simple_open` stored the `F`, which outlives every operation. The offset is ours
        // during the call.
        let (file, offset) = unsafe { (&*(*file).private_data.cast::<F>(), &mut *offset) };
        let mut to = UserSlice::new(UserPtr::from_ptr(buffer.cast()), count).writer();
        status(file.read(&mut to, offset))
    }

    /// # Safety
    ///
    /// As for [`Self::read`].
    unsafe extern "C" fn write(
        file: *mut bindings::file,
        buffer: *const c_char,
        count: usize,
        _offset: *mut bindings::loff_t,
    ) -> isize {
        // SAFETY: `simple_open` stored the `F`, which outlives every operation.
        let file = unsafe { &*(*file).private_data.cast::<F>() };
        let from = UserSlice::new(UserPtr::from_ptr(buffer.cast_mut().cast()), count);
        status(set(file, from).map(|()| count))
    }
}

fn set(file: &impl File, from: UserSlice) -> Result {
    let mut from = from.reader();
    let mut bytes = [0; SETTING];
    let bytes = bytes.get_mut(..from.len()).ok_or(EINVAL)?;
    from.read_slice(bytes)?;
    file.write(core::str::from_utf8(bytes)?.trim())
}

fn status(count: Result<usize>) -> isize {
    count.map_or_else(|error| error.to_errno() as isize, |count| count as isize)
}
