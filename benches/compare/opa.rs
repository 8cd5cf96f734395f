//! titledeed and OPA, called directly.

use crate::{
    Effort,
    client::{Endpoint, post},
    measure::{median, row, turns},
    reviews,
    support::{Process, Server, command, eventually_some, free_port},
};

const SIZES: [(&str, usize); 3] = [("3 KB", 3_000), ("128 KB", 128_000), ("1.3 MB", 1_300_000)];

pub fn run(effort: Effort) {
    let titledeed = Server::start(&[]);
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
    let _opa = Process::spawn(opa, 20);

    for (size, bytes) in SIZES {
        let review = reviews::stripping_update(bytes);
        let sides = [(titledeed.port, "/mutate"), (opa_port, "/")].map(|(port, path)| {
            let (endpoint, request) = (Endpoint::new(&titledeed.authority, port), post(path, &review));
            // Every later answer must equal this one, byte for byte.
            let answer = eventually_some("the server answers", || endpoint.call(&request).ok());
            reviews::assert_repairs(&review, &answer);
            let rate = move || endpoint.saturate(&request, &answer, effort.seconds(1));
            // Warms the server up.
            rate();
            rate
        });
        let mut rates = [const { Vec::new() }; 2];
        for n in (0..6).flat_map(turns::<2>) {
            rates[n].push(sides[n]());
        }
        let [ours, theirs] = rates.map(|rates| median(&rates));
        row(
            &format!("Reviews a second at {size}"),
            &format!("{ours:.0} against OPA's {theirs:.0}: {:.1}x", ours / theirs),
        );
    }
    assert_eq!(titledeed.metric("titledeed_log_lines_dropped_total", &[]), 0.0, "every decision is logged");
}
