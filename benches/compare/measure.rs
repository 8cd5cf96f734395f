//! Percentiles, a process's use of memory and CPU, and the table's rows.

use std::{
    fs,
    time::{Duration, Instant},
};

pub fn row(measure: &str, result: &str, target: &str, met: bool) {
    println!("| {measure} | {result} | {target} | {} |", if met { "yes" } else { "**no**" });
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

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// The result, and the milliseconds that it took.
pub fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), millis(start.elapsed()))
}

/// The order in which `N` contestants run in one round. Each goes first equally often.
pub fn turns<const N: usize>(round: usize) -> [usize; N] {
    std::array::from_fn(|turn| (round + turn) % N)
}

pub fn resident_mib(process: u32) -> f64 {
    status_mib(process, "VmRSS:")
}

pub fn peak_mib(process: u32) -> f64 {
    status_mib(process, "VmHWM:")
}

fn status_mib(process: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)).expect("the process runs");
    value.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

/// User and system time of all threads.
pub fn cpu_seconds(process: u32) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}
