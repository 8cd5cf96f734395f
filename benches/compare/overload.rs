//! The largest reviews and records, many at once, on a replica whose cache is full.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    Effort,
    client::{Answer, Endpoint, post},
    fleet::{self, Fleet},
    measure::{peak_mib, percentile, row, timed},
    releases::{Release, noise, pack},
    reviews,
    support::{Server, within},
};

const LARGEST_REVIEW: usize = 16 << 20;
const LARGEST_RECORD: usize = 64 << 20;
/// The most that a Secret holds.
const LARGEST_PACKED: usize = 1 << 20;
const RECORDS: usize = 20;
const OBJECTS_PER_RECORD: usize = 2000;
/// The chart's.
const TIMEOUT_MS: f64 = 3000.0;

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Answered,
    /// With a status or a warning that says why.
    Shed,
    /// The connection broke with no answer.
    Lost,
}

pub fn run(effort: Effort, fleet: &Fleet) {
    let limit =
        &fleet.deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"];
    let limit: f64 = limit.as_str().and_then(|limit| limit.strip_suffix("Mi")).unwrap().parse().unwrap();
    let target = format!("{limit} MiB; 3 s; none lost");
    let report = |measure: &str, server: &Server, (outcomes, slowest): (Vec<Outcome>, f64)| {
        let [answered, shed, lost] = [Outcome::Answered, Outcome::Shed, Outcome::Lost]
            .map(|wanted| outcomes.iter().filter(|outcome| **outcome == wanted).count());
        let peak = peak_mib(server.id());
        let result = format!(
            "peak {peak:.0} MiB; slowest small review {slowest:.0} ms; {answered} read, {shed} shed, {lost} lost"
        );
        row(measure, &result, &target, peak < limit && slowest < TIMEOUT_MS && answered > 0 && lost == 0);
    };
    // One replica takes it all, so each peak includes whatever the floods before it left behind.
    let (server, _) = fleet.replica();
    let (endpoint, time) = (&fleet::endpoint(&server), effort.seconds(6));

    let review = reviews::stripping_update(LARGEST_REVIEW);
    let request = post("/mutate", &review);
    let expected = endpoint.connect().unwrap().call(&request).unwrap();
    reviews::assert_repairs(&review, &expected);
    let judge = |answer: Answer| {
        assert_eq!(answer, expected);
        Outcome::Answered
    };
    let flooded = beside_small_reviews(endpoint, || flood(endpoint, &[&request[..]; 64], time, &judge));
    report("64 clients sending 16 MiB reviews", &server, flooded);

    let records: Vec<_> = (0..effort.count(RECORDS)).map(largest_record).collect();
    let pending = |(release, packed): &(Release, String)| release.secret(packed, 1, "pending-install");
    let requests: Vec<_> =
        records.iter().map(|it| post("/validate", &reviews::review(&pending(it), None))).collect();
    let requests: Vec<_> = requests.iter().map(Vec::as_slice).collect();
    let flooded = beside_small_reviews(endpoint, || flood(endpoint, &requests, time, &judge_gate));
    report(&format!("{} clients sending 64 MiB records to the gate", records.len()), &server, flooded);

    let flooded = beside_small_reviews(endpoint, || {
        thread::scope(|scope| {
            let gate = scope.spawn(|| flood(endpoint, &requests, time, &judge_gate));
            [flood(endpoint, &[&request[..]; 64], time, &judge), gate.join().unwrap()].concat()
        })
    });
    report("Both floods at once", &server, flooded);

    let claims = fleet::cached(&server, "claims") + records.len() * OBJECTS_PER_RECORD;
    let stored = beside_small_reviews(endpoint, || {
        thread::scope(|scope| {
            for (release, packed) in &records {
                let api = &fleet.cluster.api;
                scope.spawn(move || api.create(&release.secret(packed, 1, "deployed")).ok());
            }
        });
        within(Duration::from_secs(120), "every record is read", || {
            fleet::cached(&server, "claims") == claims
        });
        vec![Outcome::Answered; records.len()]
    });
    report(&format!("{} such records stored at once", records.len()), &server, stored);

    let (restarted, time) = fleet.replica();
    assert_eq!(fleet::cached(&restarted, "claims"), claims);
    let peak = peak_mib(restarted.id());
    let result = format!("peak {peak:.0} MiB; ready in {:.1} s", time / 1000.0);
    row("Start-up with those records stored", &result, &format!("{limit} MiB"), peak < limit);
}

/// As large as titledeed unpacks, and packed as large as a Secret can be.
fn largest_record(number: usize) -> (Release, String) {
    let release = Release { name: format!("huge-{number}"), ..fleet::release(0) };
    let line = format!("    {}\n", "x".repeat(74));
    let lines = line.repeat((LARGEST_RECORD - LARGEST_PACKED) / OBJECTS_PER_RECORD / (line.len() + 1) - 1);
    let document = |n| {
        format!(
            "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: huge-{number}-{n}\ndata:\n  k: |\n{lines}"
        )
    };
    let mut stored = release.stored("", 1, "deployed");
    stored["manifest"] = Value::String((0..OBJECTS_PER_RECORD).map(document).collect());
    stored["config"] = json!({"blob": noise("", 170_000)});
    let packed = pack(&stored);
    assert!(packed.len() <= LARGEST_PACKED, "the record packs to {} bytes", packed.len());
    (release, packed)
}

fn judge_gate(answer: Answer) -> Outcome {
    let response = answer.response();
    assert_eq!(response["allowed"], true);
    let Some(warning) = response["warnings"][0].as_str() else { return Outcome::Answered };
    assert!(warning.contains("was not checked for conflicts: reading it took too long"), "{warning}");
    Outcome::Shed
}

/// One client for each request, sending it again and again. `judge` checks any answer but a 503.
fn flood(
    endpoint: &Endpoint,
    requests: &[&[u8]],
    time: Duration,
    judge: &(impl Fn(Answer) -> Outcome + Sync),
) -> Vec<Outcome> {
    let start = Instant::now();
    let send = |request: &[u8]| match endpoint.connect().and_then(|mut client| client.call(request)) {
        Ok(answer) if answer.status == 503 && answer.body.starts_with(b"overloaded") => Outcome::Shed,
        Ok(answer) => judge(answer),
        Err(_) => Outcome::Lost,
    };
    let repeat =
        |request| std::iter::from_fn(|| (start.elapsed() < time).then(|| send(request))).collect::<Vec<_>>();
    thread::scope(|scope| {
        let clients: Vec<_> = requests.iter().map(|request| scope.spawn(move || repeat(request))).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    })
}

/// The result of `work`, and the milliseconds of the slowest small review that was sent meanwhile.
fn beside_small_reviews<T>(endpoint: &Endpoint, work: impl FnOnce() -> T) -> (T, f64) {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (review, finished) = (reviews::stripping_update(3000), AtomicBool::new(false));
    let (request, mut client) = (post("/mutate", &review), endpoint.connect().unwrap());
    thread::scope(|scope| {
        let small = scope.spawn(|| {
            let mut latencies = Vec::new();
            while !finished.load(Ordering::Relaxed) {
                let (answer, time) = timed(|| client.call(&request).unwrap());
                reviews::assert_repairs(&review, &answer);
                latencies.push(time);
                thread::sleep(Duration::from_millis(10));
            }
            percentile(&latencies, 100)
        });
        // Also ends the small reviews if `work` panics.
        let finish = Finish(&finished);
        let result = work();
        drop(finish);
        (result, small.join().unwrap())
    })
}
