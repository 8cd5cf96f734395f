//! Programs, ports and child processes.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
    thread,
};

use tempfile::NamedTempFile;

use super::eventually_some;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A program from `.tools/bin` or PATH, or `titledeed`, cut off from the developer's own cluster.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(locate(program));
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if ["TITLEDEED_", "KUBE", "HELM"].iter().any(|prefix| upper.starts_with(prefix))
            || upper.ends_with("_PROXY")
        {
            command.env_remove(name);
        }
    }
    command.env("KUBECONFIG", repository().join("target/no-kubeconfig"));
    // Helm spends 40% of its start on packing and parsing kubectl's translations, which it never shows. The Korean
    // ones are few. LANGUAGE keeps other programs in English.
    command.env("LANG", "ko_KR.UTF-8").env("LANGUAGE", "en");
    command.current_dir(repository()).stdin(Stdio::null());
    command
}

/// A PATH of `first`, the folders of titledeed and the pinned programs, and then the usual ones.
pub fn search_path(first: Option<PathBuf>) -> OsString {
    let ours = [locate("titledeed").parent().unwrap().to_owned(), repository().join(".tools/bin")];
    let inherited = env::var_os("PATH").unwrap();
    env::join_paths(first.into_iter().chain(ours).chain(env::split_paths(&inherited))).unwrap()
}

fn locate(program: &str) -> PathBuf {
    if program == "titledeed" {
        return env!("CARGO_BIN_EXE_titledeed").into();
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders = [repository().join(".tools/bin")].into_iter().chain(env::split_paths(&path));
    folders
        .find_map(|folder| Some(folder.join(program)).filter(|file| file.is_file()))
        .unwrap_or_else(|| panic!("{program} is not in .tools/bin or on PATH; see docs/contributing.md"))
}

/// A loopback port that stays ours until this process ends, so that a server can restart on it.
pub fn free_port() -> u16 {
    static LOCKS: Mutex<Vec<File>> = Mutex::new(Vec::new());
    let folder = env::temp_dir().join("titledeed-test-ports");
    fs::create_dir_all(&folder).unwrap();
    // Below the ephemeral range, where no outgoing connection can take the port meanwhile.
    for port in 21000..31000 {
        let Ok(lock) = File::create(folder.join(port.to_string())) else { continue };
        if lock.try_lock().is_ok() && TcpListener::bind(("127.0.0.1", port)).is_ok() {
            LOCKS.lock().unwrap().push(lock);
            return port;
        }
    }
    panic!("no free port, or {} is not writable", folder.display());
}

/// What a finished command printed.
#[derive(Debug)]
#[must_use = "check it with ok() or fails_with()"]
pub struct Output {
    pub command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    let words = [command.get_program()].into_iter().chain(command.get_args());
    Output {
        command: words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" "),
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    /// Asserts success, and returns both streams.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert!(self.succeeded(), "`{}` failed:\n{}", self.command, self.text());
        self.text()
    }

    /// Asserts failure for the given reason, and returns both streams.
    #[track_caller]
    pub fn fails_with(&self, reason: &str) -> String {
        let text = self.text();
        assert!(!self.succeeded(), "`{}` should have failed with {reason:?}:\n{text}", self.command);
        assert!(text.contains(reason), "`{}` failed, but not with {reason:?}:\n{text}", self.command);
        text
    }
}

/// A child that is killed on drop. The end of its log is printed if the test is failing.
pub struct Process {
    command: Command,
    child: Child,
    log: NamedTempFile,
    lines_on_failure: usize,
}

impl Process {
    pub fn spawn(mut command: Command, lines_on_failure: usize) -> Self {
        let log = NamedTempFile::new().unwrap();
        let append = || File::options().append(true).open(log.path()).unwrap();
        command.stdout(append()).stderr(append());
        let child = command.spawn().unwrap_or_else(|cause| panic!("cannot start {command:?}: {cause}"));
        Self { command, child, log, lines_on_failure }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Everything printed so far, across restarts.
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into()
    }

    pub fn log_file(&self) -> &Path {
        self.log.path()
    }

    pub fn clear_logs(&self) {
        self.log.as_file().set_len(0).unwrap();
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.child.try_wait().unwrap() {
            panic!("{:?} ended with {status}:\n{}", self.command.get_program(), self.tail(30));
        }
    }

    pub fn kill(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends SIGTERM and returns at once.
    pub fn terminate(&mut self) {
        self.assert_running();
        self.signal("TERM");
    }

    pub fn signal(&self, name: &str) {
        run(Command::new("sh").args(["-c", "kill -s \"$0\" \"$1\"", name, &self.id().to_string()])).ok();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually_some("the process ends", || self.child.try_wait().unwrap())
    }

    pub fn restart(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
    }

    fn tail(&self, count: usize) -> String {
        let logs = self.logs();
        let lines: Vec<_> = logs.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() && self.lines_on_failure > 0 {
            eprintln!("--- log of {:?}\n{}", self.command.get_program(), self.tail(self.lines_on_failure));
        }
    }
}
