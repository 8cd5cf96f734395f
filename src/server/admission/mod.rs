//! From an AdmissionReview to its answer.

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
