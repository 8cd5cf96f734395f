//! Temporary folders for what may hold secrets, and the programs that write to them.
//!
//! A signal ends a process without running any destructor. So once the first folder exists, a thread waits for signals.
//! That thread stops our child programs and their children, removes the folders, and then lets the signal end the
//! process.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{input::MAX_BYTES, processes};

/// What has to be cleaned up if a signal arrives.
struct InUse {
    folders: BTreeSet<PathBuf>,
    has_signal_thread: bool,
    is_ending: bool,
}

static IN_USE: Mutex<InUse> =
    Mutex::new(InUse { folders: BTreeSet::new(), has_signal_thread: false, is_ending: false });
static NEVER_NOTIFIED: Condvar = Condvar::new();

/// Locks the shared state. After a signal this never returns, so that nothing new is started and no partial result is
/// printed.
fn in_use() -> MutexGuard<'static, InUse> {
    let mut in_use = IN_USE.lock();
    NEVER_NOTIFIED.wait_while(&mut in_use, |in_use| in_use.is_ending);
    in_use
}

/// A temporary folder that only its owner can enter. It is removed when dropped, and on SIGINT, SIGTERM, SIGHUP and
/// SIGQUIT.
pub struct PrivateFolder(PathBuf);

pub fn private_folder() -> io::Result<PrivateFolder> {
    private_folder_in(&std::env::temp_dir())
}

pub fn private_folder_in(parent: &Path) -> io::Result<PrivateFolder> {
    let mut in_use = in_use();
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    {
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        if !in_use.has_signal_thread {
            signals::watch()?;
            in_use.has_signal_thread = true;
        }
    }
    let folder = builder
        .prefix("titledeed-")
        .tempdir_in(parent)
        .map_err(|cause| io::Error::other(format!("cannot make a temporary folder: {cause}")))?;
    let path = folder.keep();
    in_use.folders.insert(path.clone());
    Ok(PrivateFolder(path))
}

impl PrivateFolder {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
        in_use().folders.remove(&self.0);
    }
}

/// The time that a program may take when untrusted files decide how much work it does.
#[derive(Clone, Copy)]
pub struct Limit {
    /// CPU time, which is limited only on Linux. Unlike elapsed time, it does not depend on how busy the machine is.
    pub processor: Duration,
    pub elapsed: Duration,
}

impl Limit {
    /// The largest public charts take a few seconds.
    pub const TEMPLATE: Self = Self::seconds(20, 180);
    /// kustomize's time grows with the square of the number of objects.
    pub const BUILD: Self = Self::seconds(120, 600);
    pub const DOWNLOAD: Self = Self::seconds(300, 300);

    const fn seconds(processor: u64, elapsed: u64) -> Self {
        Self { processor: Duration::from_secs(processor), elapsed: Duration::from_secs(elapsed) }
    }
}

/// Runs a program with `input` on its standard input and a private folder as its TMPDIR. A signal stops it.
/// Each of its outputs is cut off one byte past the limit for a file.
pub fn run(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    run_program(command, input, None)
}

/// Like [`run`], but a program that exceeds the limit is stopped, which gives an error of the kind `TimedOut`.
pub fn run_within(command: &mut Command, input: &[u8], limit: Limit) -> io::Result<Output> {
    let output = run_program(command, input, Some(limit))?;
    if processes::hit_limit(&output) {
        let message = format!(
            "it was stopped at the limit of {} s of work or {} GiB of memory",
            limit.processor.as_secs(),
            processes::MAX_MEMORY >> 30
        );
        return Err(io::Error::new(io::ErrorKind::TimedOut, message));
    }
    Ok(output)
}

fn run_program(command: &mut Command, input: &[u8], limit: Option<Limit>) -> io::Result<Output> {
    let temporary = private_folder()?;
    command
        .env("TMPDIR", temporary.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = {
        let _no_signal_meanwhile = in_use();
        command.spawn()?
    };
    let id = child.id();
    if let Some(limit) = limit {
        processes::restrict(id, limit.processor);
    }
    let stdin = child.stdin.take();
    let stdout = child.stdout.take();
    let stderr = child.stderr.take();
    let mut printed = Vec::new();
    let mut messages = Vec::new();
    // Nothing is sent. Dropping `running` tells the timer's thread that the program has finished.
    let (running, finished) = mpsc::channel::<()>();
    let read = thread::scope(|scope| {
        // A program need not read its input. Its exit status says whether that is a failure.
        scope.spawn(|| stdin.map(|mut pipe| pipe.write_all(input)));
        scope.spawn(|| stderr.map(|pipe| pipe.take(MAX_BYTES + 1).read_to_end(&mut messages)));
        if let Some(limit) = limit {
            scope.spawn(move || {
                if finished.recv_timeout(limit.elapsed) == Err(RecvTimeoutError::Timeout) {
                    processes::kill_with_descendants(id);
                }
            });
        }
        let read = stdout.map(|pipe| pipe.take(MAX_BYTES + 1).read_to_end(&mut printed)).transpose();
        drop(running);
        read
    });
    let status = child.wait();
    read?;
    Ok(Output { status: status?, stdout: printed, stderr: messages })
}

#[cfg(unix)]
mod signals {
    use std::{fs, io, thread};

    use signal_hook::{
        consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM},
        iterator::Signals,
        low_level::emulate_default_handler,
    };

    use super::{IN_USE, processes};

    pub fn watch() -> io::Result<()> {
        processes::adopt_orphans();
        // A signal that we were started to ignore, as by nohup, stays ignored.
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored_mask = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        let is_not_ignored = |signal: &i32| (ignored_mask.unwrap_or(0) >> (signal - 1)) & 1 == 0;
        let mut signals =
            Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(is_not_ignored))?;
        thread::Builder::new().spawn(move || signals.forever().for_each(clean_up_and_exit)).map(drop)
    }

    fn clean_up_and_exit(signal: i32) {
        let mut in_use = IN_USE.lock();
        in_use.is_ending = true;
        // The programs are stopped first. Otherwise a Helm that Helmfile started would create its folder again,
        // readable by everyone.
        processes::stop_all();
        for folder in &in_use.folders {
            // One of our own threads may still be writing to the folder. Once renamed, the folder gets no more files.
            let aside = folder.with_extension("removed");
            let is_renamed = fs::rename(folder, &aside).is_ok();
            let _ = fs::remove_dir_all(if is_renamed { &aside } else { folder });
        }
        let _ = emulate_default_handler(signal);
    }
}
