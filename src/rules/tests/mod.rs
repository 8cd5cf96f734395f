//! Tables of cases, run through the same path as a real review.

mod chart;
mod conflicts;
mod delete_guard;
mod flux_guard;
mod ownership;
mod release_target;
mod tools;
mod wait;
