//! Limits and stops the programs that we start, and the programs that those start.
//!
//! The programs stay in our process group, so that they can ask for a passphrase on the terminal. We therefore cannot
//! signal them as a group, and find them through their parent ids.

pub use platform::*;

/// Ten times what Helm or kustomize takes for the largest public charts.
pub const MAX_MEMORY: u64 = 2 << 30;

#[cfg(unix)]
mod platform {
    use std::{
        fs,
        os::unix::process::ExitStatusExt,
        process::{Command, Output},
        thread,
        time::{Duration, Instant},
    };

    use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};

    /// How long programs get to end after each signal. It is short, because whoever sent us a signal may follow it with
    /// SIGKILL.
    const SIGNAL_WAIT: Duration = Duration::from_secs(1);

    /// Makes us the parent of a program whose own parent has ended, so that it can still be found.
    pub fn adopt_orphans() {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    }

    /// Limits a program's CPU time and memory. A lower limit that we inherited stays.
    #[cfg(target_os = "linux")]
    pub fn restrict(id: u32, processor: Duration) {
        use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
        let Some(program) = Pid::from_raw(id.cast_signed()) else { return };
        for (resource, limit) in [(Resource::Cpu, processor.as_secs()), (Resource::Data, super::MAX_MEMORY)] {
            let lowest = Some(getrlimit(resource).current.map_or(limit, |inherited| inherited.min(limit)));
            let _ = prlimit(Some(program), resource, Rlimit { current: lowest, maximum: lowest });
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn restrict(_id: u32, _processor: Duration) {}

    /// Whether a limit ended the program. Go's runtime ends by itself when it gets no more memory.
    pub fn hit_limit(output: &Output) -> bool {
        let start = String::from_utf8_lossy(output.stderr.get(..400).unwrap_or(&output.stderr));
        let lacks_memory = start.contains("fatal error:")
            && (start.contains("out of memory") || start.contains("cannot allocate memory"));
        output.status.signal() == Some(Signal::KILL.as_raw()) || (!output.status.success() && lacks_memory)
    }

    pub fn kill_with_descendants(id: u32) {
        for program in descendants(id).into_iter().chain([id]) {
            send(program, Signal::KILL);
        }
    }

    /// Asks every program under us to end, and then kills those that are left.
    pub fn stop_all() {
        for signal in [Signal::TERM, Signal::KILL] {
            let start = Instant::now();
            let mut signalled = Vec::new();
            while start.elapsed() < SIGNAL_WAIT {
                let running = descendants(std::process::id());
                if running.is_empty() {
                    break;
                }
                // A program may start another until the signal reaches it.
                for program in running {
                    if !signalled.contains(&program) {
                        send(program, signal);
                        signalled.push(program);
                    }
                }
                thread::sleep(Duration::from_millis(10));
            }
        }
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    }

    fn send(id: u32, signal: Signal) {
        if let Some(program) = Pid::from_raw(id.cast_signed()) {
            let _ = kill_process(program, signal);
        }
    }

    fn descendants(ancestor: u32) -> Vec<u32> {
        let running = running();
        let mut found = vec![ancestor];
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            found.extend(running.iter().filter(|process| process.parent == parent).map(|process| process.id));
            next += 1;
        }
        found.split_off(1)
    }

    struct RunningProcess {
        id: u32,
        parent: u32,
    }

    /// Parses `rest`, which starts with the state and the parent's id. Returns None for a zombie.
    fn parse_process(id: &str, rest: &str) -> Option<RunningProcess> {
        let mut words = rest.split_whitespace();
        if words.next()?.starts_with('Z') {
            return None;
        }
        Some(RunningProcess { id: id.parse().ok()?, parent: words.next()?.parse().ok()? })
    }

    fn running() -> Vec<RunningProcess> {
        if cfg!(target_os = "linux") { running_from_proc() } else { running_from_ps() }
    }

    fn running_from_proc() -> Vec<RunningProcess> {
        let read = |entry: fs::DirEntry| {
            let stat = fs::read(entry.path().join("stat")).ok()?;
            let stat = String::from_utf8_lossy(&stat);
            // The program's name comes first, in brackets, and may hold any character.
            let (_, after_name) = stat.rsplit_once(')')?;
            parse_process(entry.file_name().to_str()?, after_name)
        };
        let Ok(entries) = fs::read_dir("/proc") else { return Vec::new() };
        entries.flatten().filter_map(read).collect()
    }

    fn running_from_ps() -> Vec<RunningProcess> {
        let output = Command::new("ps").args(["-A", "-o", "pid=,state=,ppid=,comm="]).output();
        let Ok(output) = output else { return Vec::new() };
        let read = |line: &str| {
            let (id, rest) = line.trim_start().split_once(' ')?;
            parse_process(id, rest)
        };
        let table = String::from_utf8_lossy(&output.stdout);
        // The table includes ps itself, which is our child.
        table.lines().filter(|line| !line.ends_with(" ps")).filter_map(read).collect()
    }
}

#[cfg(not(unix))]
mod platform {
    use std::{
        process::{Command, Output},
        time::Duration,
    };

    pub fn restrict(_id: u32, _processor: Duration) {}

    pub fn hit_limit(_output: &Output) -> bool {
        false
    }

    pub fn kill_with_descendants(id: u32) {
        let _ = Command::new("taskkill").args(["/T", "/F", "/PID", &id.to_string()]).output();
    }
}
