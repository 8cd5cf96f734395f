//! Faults that real Flux showed, played by a stand-in that behaves as it did.
