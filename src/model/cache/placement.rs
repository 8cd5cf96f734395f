//! How much a record's place says for it. Anyone who can write a Secret can forge a record.

/// Where a record is stored, in relation to an object that it lists. Later variants weigh more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    /// Away from its release, while the same release has records in a better place.
    Shadowed,
    /// Away from its release, as Flux stores it with `targetNamespace`.
    Elsewhere,
    ReleaseNamespace,
    /// In the object's own namespace or a trusted one.
    Authoritative,
}
