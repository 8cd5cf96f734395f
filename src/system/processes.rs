//! Limits and stops the programs that we start, and the programs that those start.
//!
//! They stay in our process group, so that they can ask for a passphrase on the terminal. So they are found by
//! their parents.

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

    /// Short, because whoever sent us a signal may follow it with SIGKILL.
    const PATIENCE: Duration = Duration::from_secs(1);

    /// Makes us the parent of a program whose own parent has ended, so that it can still be found.
    pub fn adopt_orphans() {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    }

    #[cfg(target_os = "linux")]
    pub fn restrict(id: u32, processor: Duration) {
        use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
        let Some(program) = Pid::from_raw(id.cast_signed()) else { return };
        for (resource, ours) in [(Resource::Cpu, processor.as_secs()), (Resource::Data, super::MAX_MEMORY)] {
            let most = Some(getrlimit(resource).current.map_or(ours, |given| given.min(ours)));
            let _ = prlimit(Some(program), resource, Rlimit { current: most, maximum: most });
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn restrict(_id: u32, _processor: Duration) {}

    /// Whether a limit ended the program. Go's runtime ends by itself when it gets no more memory.
    pub fn ran_out(output: &Output) -> bool {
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
            let mut told = Vec::new();
            while start.elapsed() < PATIENCE {
                let running = descendants(std::process::id());
                if running.is_empty() {
                    break;
                }
                // A program may start another until the signal reaches it.
                for program in running {
                    if !told.contains(&program) {
                        send(program, signal);
                        told.push(program);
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

    struct Process {
        id: u32,
        parent: u32,
    }

    /// Reads `STATE PARENT …`. None for a process that has ended.
    fn process(id: &str, rest: &str) -> Option<Process> {
        let mut words = rest.split_whitespace();
        if words.next()?.starts_with('Z') {
            return None;
        }
        Some(Process { id: id.parse().ok()?, parent: words.next()?.parse().ok()? })
    }

    fn running() -> Vec<Process> {
        if cfg!(target_os = "linux") {
            let read = |entry: fs::DirEntry| {
                let stat = fs::read(entry.path().join("stat")).ok()?;
                // The program's name comes first, in brackets, and may hold anything.
                process(entry.file_name().to_str()?, String::from_utf8_lossy(&stat).rsplit_once(')')?.1)
            };
            return fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect();
        }
        let listed = Command::new("ps").args(["-A", "-o", "pid=,state=,ppid=,comm="]).output();
        let listed = listed.map(|output| output.stdout).unwrap_or_default();
        let read = |line: &str| line.trim_start().split_once(' ').and_then(|(id, rest)| process(id, rest));
        String::from_utf8_lossy(&listed)
            .lines()
            .filter(|line| !line.ends_with(" ps"))
            .filter_map(read)
            .collect()
    }
}

#[cfg(not(unix))]
mod platform {
    use std::{
        process::{Command, Output},
        time::Duration,
    };

    pub fn restrict(_id: u32, _processor: Duration) {}

    pub fn ran_out(_output: &Output) -> bool {
        false
    }

    pub fn kill_with_descendants(id: u32) {
        let _ = Command::new("taskkill").args(["/T", "/F", "/PID", &id.to_string()]).output();
    }
}
