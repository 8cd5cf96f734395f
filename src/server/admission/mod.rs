//! From an AdmissionReview to its answer.
//!
//! - `review` parses the request, `handler` and `deletion` send it to the rules, and `answer` encodes the response.
//! - `judge` runs a rule with live reads, and reports its decision.
//! - `as_stored` makes the patch that answers Flux's drift check.

mod answer;
mod as_stored;
mod deletion;
mod handler;
mod judge;
#[cfg(test)]
mod property_tests;
mod review;

pub use handler::respond;
pub use judge::Route;
