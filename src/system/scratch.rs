//! Temporary folders for what may hold secrets, and the programs that write to them.
//!
//! A signal ends a process without dropping anything. So from the first folder on, a thread waits for one. It
//! stops our programs, removes the folders, and then lets the signal end the process as it would have.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    thread,
};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::input::MAX_BYTES;

struct InUse {
    folders: BTreeSet<PathBuf>,
    programs: BTreeSet<u32>,
    is_watched: bool,
    is_ending: bool,
}

static IN_USE: Mutex<InUse> = Mutex::new(InUse {
    folders: BTreeSet::new(),
    programs: BTreeSet::new(),
    is_watched: false,
    is_ending: false,
});
static PROGRAM_ENDED: Condvar = Condvar::new();

/// After a signal this never returns, so that nothing new is started and no half result is printed.
fn in_use() -> MutexGuard<'static, InUse> {
    let mut in_use = IN_USE.lock();
    PROGRAM_ENDED.wait_while(&mut in_use, |it| it.is_ending);
    in_use
}

/// Only its owner can enter it. It is removed when dropped, and on SIGINT, SIGTERM, SIGHUP and SIGQUIT.
pub struct PrivateFolder(PathBuf);

pub fn private_folder() -> io::Result<PrivateFolder> {
    let (mut in_use, mut builder) = (in_use(), tempfile::Builder::new());
    #[cfg(unix)]
    {
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        if !in_use.is_watched {
            signals::watch()?;
            in_use.is_watched = true;
        }
    }
    let made = builder.prefix("titledeed-").tempdir();
    let path =
        made.map_err(|cause| io::Error::other(format!("cannot make a temporary folder: {cause}")))?.keep();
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

/// Runs a program with `input` on its standard input and a private folder as its TMPDIR. A signal stops it.
/// Each of its outputs is cut off one byte past the limit for a file.
pub fn run(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    let temporary = private_folder()?;
    command
        .env("TMPDIR", temporary.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = {
        let mut in_use = in_use();
        command.spawn().inspect(|child| _ = in_use.programs.insert(child.id()))?
    };
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (mut printed, mut messages) = (Vec::new(), Vec::new());
    let read = thread::scope(|scope| {
        // A program need not read its input. Its exit status says whether that is a failure.
        scope.spawn(|| stdin.map(|mut pipe| pipe.write_all(input)));
        scope.spawn(|| stderr.map(|pipe| pipe.take(MAX_BYTES + 1).read_to_end(&mut messages)));
        stdout.map(|pipe| pipe.take(MAX_BYTES + 1).read_to_end(&mut printed)).transpose()
    });
    let status = child.wait();
    IN_USE.lock().programs.remove(&child.id());
    PROGRAM_ENDED.notify_all();
    read.and(status).map(|status| Output { status, stdout: printed, stderr: messages })
}

#[cfg(unix)]
mod signals {
    use std::{fs, io, thread, time::Duration};

    use rustix::process::{Pid, Signal, kill_process};
    use signal_hook::{
        consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM},
        iterator::Signals,
        low_level::emulate_default_handler,
    };

    use super::{IN_USE, PROGRAM_ENDED};

    /// Short, because whoever sent the signal may follow it with SIGKILL.
    const PATIENCE: Duration = Duration::from_secs(2);

    pub fn watch() -> io::Result<()> {
        // A signal that we were started to ignore, as by nohup, stays ignored.
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        let is_heeded = |signal: &i32| mask.unwrap_or(0) >> (signal - 1) & 1 == 0;
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(is_heeded))?;
        thread::Builder::new().spawn(move || signals.forever().for_each(end)).map(drop)
    }

    fn end(signal: i32) {
        let mut in_use = IN_USE.lock();
        in_use.is_ending = true;
        // Asked first, because Helmfile then stops the Helm that it runs, which would make the folder anew.
        for request in [Signal::TERM, Signal::KILL] {
            let programs = in_use.programs.iter().filter_map(|id| Pid::from_raw(id.cast_signed()));
            programs.for_each(|program| _ = kill_process(program, request));
            PROGRAM_ENDED.wait_while_for(&mut in_use, |it| !it.programs.is_empty(), PATIENCE);
        }
        for folder in &in_use.folders {
            // One of our own threads may still be writing to it. Under another name, it gets no more files.
            let aside = folder.with_extension("removed");
            let _ = fs::remove_dir_all(fs::rename(folder, &aside).map_or(folder, |()| &aside));
        }
        let _ = emulate_default_handler(signal);
    }
}
