//! The log, when its reader is slow or absent.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
    thread,
};

use serde_json::{Value, json};

use crate::{example, support::*};

/// A server whose standard error is a pipe that nobody reads until the test says so.
struct Unread {
    child: Child,
    client: reqwest::blocking::Client,
    port: u16,
    admin_port: u16,
    _folder: tempfile::TempDir,
}

impl Unread {
    fn start(format: &str) -> Self {
        let (folder, authority) = (tempfile::tempdir().unwrap(), Authority::generate());
        let ((cert, key), port, admin_port) =
            (authority.issue().write(folder.path()), free_port(), free_port());
        let mut serve = command("titledeed");
        serve.args(["serve", "--log-format", format]).arg("--tls-cert").arg(cert).arg("--tls-key").arg(key);
        serve.args([format!("--listen=127.0.0.1:{port}"), format!("--admin-listen=127.0.0.1:{admin_port}")]);
        let child = serve.stderr(Stdio::piped()).spawn().unwrap();
        let server =
            Self { child, client: authority.client().build().unwrap(), port, admin_port, _folder: folder };
        eventually("it listens", || server.admin("/readyz").is_some());
        server
    }

    fn admin(&self, path: &str) -> Option<String> {
        let reply = self.client.get(format!("http://127.0.0.1:{}{path}", self.admin_port)).send().ok()?;
        reply.error_for_status().ok()?.text().ok()
    }

    fn metric(&self, name: &str) -> f64 {
        Metrics(self.admin("/metrics").unwrap()).sum(name, &[])
    }

    /// The user's name is logged, so a long one fills the pipe in few reviews.
    fn repair_until_lines_are_dropped(&self) {
        let review = merged(example(), json!({"request": {"userInfo": {"username": "u".repeat(2_000)}}}));
        eventually("lines are dropped", || {
            for _ in 0..200 {
                let reply = self.client.post(format!("https://127.0.0.1:{}/mutate", self.port)).json(&review);
                assert!(reply.send().unwrap().json::<Value>().unwrap()["response"]["patch"].is_string());
            }
            self.metric("titledeed_log_lines_dropped_total") > 0.0
        });
    }

    fn terminate(&self) {
        run(command("sh").args(["-c", "kill -TERM \"$0\"", &self.child.id().to_string()])).ok();
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn it_answers_and_exits_while_nobody_reads_standard_error() {
    let mut server = Unread::start("text");
    server.repair_until_lines_are_dropped();
    assert_eq!(server.admin("/healthz").as_deref(), Some("ok\n"));
    server.terminate();
    assert!(eventually_some("it exits", || server.child.try_wait().unwrap()).success());
}

#[test]
fn every_decision_is_logged_whole_or_counted_as_dropped() {
    let mut server = Unread::start("json");
    server.repair_until_lines_are_dropped();
    let (decisions, dropped) =
        (server.metric("titledeed_decisions_total"), server.metric("titledeed_log_lines_dropped_total"));
    let (pipe, (sender, lines)) = (server.child.stderr.take().unwrap(), std::sync::mpsc::channel());
    let parse = |line: std::io::Result<String>| serde_json::from_str::<Value>(&line.unwrap()).unwrap();
    thread::spawn(move || BufReader::new(pipe).lines().try_for_each(|line| sender.send(parse(line))));
    let mut read = Vec::new();
    eventually("the log owns up to the gap", || {
        read.extend(lines.try_iter());
        read.iter().any(|line| line["lines"] == dropped)
    });
    server.terminate();
    read.extend(lines);

    let logged = read.iter().filter(|line| line["rule"].is_string() || line["user"].is_string()).count();
    // A warning about the repeated repair is the one line here that is no decision.
    assert_eq!(logged as f64 + dropped, decisions + 1.0);
    assert_eq!(read.last().unwrap()["message"], "shutting down", "the queue is flushed on exit");
}

#[test]
fn a_json_line_keeps_the_types_and_the_text_of_its_fields() {
    let server = Server::start(&[]);
    let user = r#"say "é" \ twice"#;
    server.review("/mutate", &merged(example(), json!({"request": {"userInfo": {"username": user}}})));
    let line: Value = eventually_some("the decision is logged", || {
        server.logs().lines().find(|line| line.contains("\"preserve\"")).and_then(|line| line.parse().ok())
    });
    assert_eq!(
        (&line["user"], &line["dry_run"], &line["level"]),
        (&json!(user), &json!(false), &json!("INFO"))
    );
    assert!(line["timestamp"].as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().is_ok());
}
