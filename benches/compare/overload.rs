//! Floods of the largest reviews, and what they do to a replica's memory and to the small reviews beside them.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{
    Effort,
    client::{Answer, Endpoint, post},
    measure::{peak_mib, percentile, row, timed},
    reviews,
    support::Server,
};

const CLIENTS: usize = 64;
/// The largest that an ordinary object makes, and the largest that titledeed takes.
const SIZES: [(&str, usize); 2] = [("2 MB", 2_000_000), ("16 MiB", 16 << 20)];

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Answered,
    /// Refused with a 503 that says why.
    Shed,
    /// The connection broke with no answer.
    Lost,
}

pub fn run(effort: Effort) {
    for (size, bytes) in SIZES {
        let server = Server::start(&[]);
        let endpoint = Endpoint::new(&server.authority, server.port);
        let review = reviews::stripping_update(bytes);
        let request = post("/mutate", &review);
        let expected = endpoint.call(&request).unwrap();
        reviews::assert_repairs(&review, &expected);

        let end = Instant::now() + effort.seconds(6);
        let (outcomes, latencies) = thread::scope(|scope| {
            let clients = [(); CLIENTS].map(|()| scope.spawn(|| flood(&endpoint, &request, &expected, end)));
            let latencies = small_reviews(&endpoint, end);
            (clients.map(|client| client.join().unwrap()).concat(), latencies)
        });

        let [answered, shed, lost] = [Outcome::Answered, Outcome::Shed, Outcome::Lost]
            .map(|wanted| outcomes.iter().filter(|outcome| **outcome == wanted).count());
        let peak = peak_mib(server.id());
        let slowest = percentile(&latencies, 100);
        row(
            &format!("{CLIENTS} clients that send reviews of {size}"),
            &format!(
                "{answered} answered, {shed} shed, {lost} lost; peak {peak:.0} MiB; slowest small review {slowest:.0} ms"
            ),
        );
    }
}

/// One client that sends `request` again and again, each time on a new connection.
fn flood(endpoint: &Endpoint, request: &[u8], expected: &Answer, end: Instant) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    while Instant::now() < end {
        outcomes.push(match endpoint.call(request) {
            Ok(answer) if answer.status == 503 && answer.body.starts_with(b"overloaded") => Outcome::Shed,
            Ok(answer) => {
                assert_eq!(answer, *expected);
                Outcome::Answered
            }
            Err(_) => Outcome::Lost,
        });
    }
    outcomes
}

/// The milliseconds of each small review, its handshake included. Every one must be repaired.
fn small_reviews(endpoint: &Endpoint, end: Instant) -> Vec<f64> {
    let review = reviews::stripping_update(3000);
    let request = post("/mutate", &review);
    let mut latencies = Vec::new();
    while latencies.is_empty() || Instant::now() < end {
        let (answer, latency) = timed(|| endpoint.call(&request).unwrap());
        reviews::assert_repairs(&review, &answer);
        latencies.push(latency);
        thread::sleep(Duration::from_millis(10));
    }
    latencies
}
