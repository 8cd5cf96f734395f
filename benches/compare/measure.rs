//! Percentiles, a process's use of memory and CPU, and the table's rows.

use std::{fs, time::Instant};

pub fn row(measure: &str, result: &str) {
    println!("| {measure} | {result} |");
}

pub fn ratio_row(measure: &str, sides: &str, ratio: f64) {
    row(measure, &format!("{sides}: {ratio:.2}x"));
}

/// By nearest rank.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

pub fn median(samples: &[f64]) -> f64 {
    percentile(samples, 50)
}

/// The result, and the milliseconds that it took.
pub fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64() * 1000.0)
}

/// The order in which `N` contestants run in one round. Each goes first equally often.
pub fn turns<const N: usize>(round: usize) -> [usize; N] {
    std::array::from_fn(|turn| (round + turn) % N)
}

pub fn peak_mib(process: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("the process runs");
    value.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

/// Where user and system time stand in /proc/PID/stat, counted from the field after the program's name.
const OWN_TIME: usize = 11;
const ENDED_CHILDREN_TIME: usize = 13;

fn stat_seconds(process: u32, position: usize) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.skip(position).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

/// User and system time of all threads.
fn cpu_seconds(process: u32) -> f64 {
    stat_seconds(process, OWN_TIME)
}

/// What one run of a command costs, in milliseconds.
#[derive(Clone, Copy)]
pub struct Cost {
    /// The median.
    pub elapsed: f64,
    /// The mean, because the kernel counts it in steps of 10 ms. It includes the programs that the command starts.
    pub cpu: f64,
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0} ms ({:.0} of CPU)", self.elapsed, self.cpu)
    }
}

/// Runs the contestants in turns. Each must wait for the programs that it starts.
pub fn costs<const N: usize>(rounds: usize, contestants: [&dyn Fn(); N]) -> [Cost; N] {
    let children_cpu = || stat_seconds(std::process::id(), ENDED_CHILDREN_TIME) * 1000.0;
    let mut elapsed = [const { Vec::new() }; N];
    let mut cpu = [0.0; N];
    for n in (0..rounds).flat_map(turns::<N>) {
        let cpu_before = children_cpu();
        elapsed[n].push(timed(contestants[n]).1);
        cpu[n] += children_cpu() - cpu_before;
    }
    std::array::from_fn(|n| Cost { elapsed: median(&elapsed[n]), cpu: cpu[n] / rounds as f64 })
}

pub fn cost_row(measure: &str, ours: Cost, peer: &str, theirs: Cost) {
    let elapsed = ours.elapsed / theirs.elapsed;
    let cpu = ours.cpu / theirs.cpu;
    row(measure, &format!("{ours} against {theirs} for {peer}: {elapsed:.2}x ({cpu:.2}x)"));
}

/// The milliseconds of CPU that `processes` spend together while `work` runs.
pub fn cpu_millis(processes: &[u32], work: impl FnOnce()) -> f64 {
    let total = || processes.iter().copied().map(cpu_seconds).sum::<f64>();
    let before = total();
    work();
    (total() - before) * 1000.0
}
