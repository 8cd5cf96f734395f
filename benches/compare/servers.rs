//! titledeed, OPA and the floor, called directly.

use tempfile::TempDir;

use crate::{
    Effort,
    client::{Answer, Endpoint, post},
    measure::{cpu_seconds, median, percentile, row, turns},
    reviews,
    support::{Process, Server, command, eventually, free_port},
};

/// The name and bytes of a review, and the throughput wanted: times OPA's, and percent of the floor's.
const SIZES: [(&str, usize, f64, f64); 3] =
    [("3 KB", 3_000, 5.0, 70.0), ("128 KB", 128_000, 7.0, 85.0), ("1.3 MB", 1_300_000, 10.0, 70.0)];

struct Contestant {
    endpoint: Endpoint,
    path: &'static str,
    process: u32,
}

pub fn run(effort: Effort) {
    let (titledeed, folder) = (Server::start(&[]), TempDir::new().unwrap());
    let (floor, floor_port) = crate::floor::start(&titledeed.authority, folder.path());
    let (cert, key, opa_port) = (&titledeed.cert, &titledeed.key, free_port());
    let mut opa = command("opa");
    opa.args([
        "run",
        "--server",
        "--skip-version-check",
        "--log-level=error",
        "benches/compare/preserve.rego",
    ]);
    opa.arg(format!("--addr=https://127.0.0.1:{opa_port}"));
    opa.arg("--tls-cert-file").arg(cert).arg("--tls-private-key-file").arg(key);
    let opa = Process::spawn(opa, 20);

    let contestants = [
        (titledeed.port, "/mutate", titledeed.id()),
        (opa_port, "/", opa.id()),
        (floor_port, "/mutate", floor.id()),
    ];
    let contestants = contestants.map(|(port, path, process)| {
        let endpoint = Endpoint::new(&titledeed.authority, port);
        eventually("the server listens", || endpoint.connect().is_ok());
        Contestant { endpoint, path, process }
    });
    for size in SIZES {
        compare(effort, &contestants, size);
    }
    assert_eq!(titledeed.metric("titledeed_log_lines_dropped_total", &[]), 0.0, "every decision is logged");
}

/// `contestants` are titledeed, OPA and the floor.
fn compare(
    effort: Effort,
    contestants: &[Contestant; 3],
    (size, bytes, times, percent): (&str, usize, f64, f64),
) {
    let review = reviews::stripping_update(bytes);
    // Every later answer must equal the first, byte for byte.
    let exchanges: [(Vec<u8>, Answer); 3] = contestants.each_ref().map(|it| {
        let request = post(it.path, &review);
        let answer = it.endpoint.connect().unwrap().call(&request).unwrap();
        it.endpoint.saturate(&request, &answer, effort.seconds(1) / 2);
        (request, answer)
    });
    reviews::assert_repairs(&review, &exchanges[0].1);
    reviews::assert_repairs(&review, &exchanges[1].1);
    assert_eq!(exchanges[2].1.response()["allowed"], true);

    let (mut rates, mut costs) = ([const { Vec::new() }; 3], [const { Vec::new() }; 3]);
    for n in (0..6).flat_map(turns::<3>) {
        let (Contestant { endpoint, process, .. }, (request, answer)) = (&contestants[n], &exchanges[n]);
        let before = cpu_seconds(*process);
        let (count, rate) = endpoint.saturate(request, answer, effort.seconds(1));
        rates[n].push(rate);
        costs[n].push((cpu_seconds(*process) - before) * 1e6 / count);
    }
    let [ours, opa, floor] = rates.map(|rates| median(&rates));
    let [our_cost, opa_cost, floor_cost] = costs.map(|costs| median(&costs));
    row(
        &format!("Reviews a second at {size}, against OPA"),
        &format!(
            "{ours:.0} against {opa:.0}: {:.1}x; CPU {our_cost:.0} against {opa_cost:.0} µs each",
            ours / opa
        ),
        &format!("{times}x"),
        ours >= opa * times,
    );
    row(
        &format!("Reviews a second at {size}, against the floor"),
        &format!("{:.0}% of {floor:.0}; the floor's CPU {floor_cost:.0} µs each", ours / floor * 100.0),
        &format!("{percent}%"),
        ours / floor * 100.0 >= percent,
    );

    let mut latencies = [const { Vec::new() }; 2];
    for n in (0..4).flat_map(turns::<2>) {
        let (request, answer) = &exchanges[n];
        latencies[n].extend(contestants[n].endpoint.pace(request, answer, opa / 2.0, effort.seconds(2)));
    }
    let (count, [our_p99, opa_p99]) = (latencies[0].len(), latencies.map(|all| percentile(&all, 99)));
    row(
        &format!("p99 of {count} reviews at {size}, at half of OPA's top rate"),
        &format!("{our_p99:.2} ms against OPA's {opa_p99:.2}: {:.2}x", our_p99 / opa_p99),
        "0.33x",
        our_p99 * 3.0 <= opa_p99,
    );
}
