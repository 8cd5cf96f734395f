//! Tables of cases, run through the same path as a real review.

mod conflicts;
mod ownership;
mod wait;
