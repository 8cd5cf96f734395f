//! Percentiles, a process's use of memory and CPU, and the table's rows.

use std::{fs, time::Instant};

pub fn row(measure: &str, result: &str, target: &str, met: bool) {
    println!("| {measure} | {result} | {target} | {} |", if met { "yes" } else { "**no**" });
}

/// A row whose target is a ratio of at most `target`, as it is printed.
pub fn ratio_row(measure: &str, sides: &str, ratio: f64, target: f64) {
    let met = (ratio * 100.0).round() / 100.0 <= target;
    row(measure, &format!("{sides}: {ratio:.2}x"), &format!("{target}x"), met);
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

/// User and system time of all threads.
fn cpu_seconds(process: u32) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

/// The milliseconds of CPU that `processes` spend together while `work` runs.
pub fn cpu_millis(processes: &[u32], work: impl FnOnce()) -> f64 {
    let total = || processes.iter().copied().map(cpu_seconds).sum::<f64>();
    let before = total();
    work();
    (total() - before) * 1000.0
}
