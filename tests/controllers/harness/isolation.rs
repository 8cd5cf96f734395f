//! A network of its own for a test whose programs cannot be told to listen on loopback only.

use std::{env, process::Command, thread};

use crate::support::*;

const INSIDE: &str = "CONTROLLERS_TEST_IS_ISOLATED";

/// Runs the calling test again in a new network namespace, which has only loopback, and there calls `test`.
pub fn isolated(test: impl FnOnce()) {
    if is_isolated() {
        return test();
    }
    let mut again = Command::new("unshare");
    again.args(["--map-root-user", "--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"]);
    again.arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap()]);
    assert!(run(again.env(INSIDE, "1")).ok().contains(" 1 passed"));
}

pub fn is_isolated() -> bool {
    env::var_os(INSIDE).is_some()
}
