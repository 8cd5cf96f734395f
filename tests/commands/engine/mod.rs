//! Every entry point gives the same answer about data.
