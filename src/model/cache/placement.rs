//! How far a record can be believed, by the namespace that it is stored in. Anyone who can write a Secret can forge a record.

/// Where a record is stored, in relation to an object that it lists. Later variants weigh more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    /// Outside its release's namespace, while the same release has records in a better place.
    Shadowed,
    /// Outside its release's namespace, as Flux stores it with `targetNamespace`.
    Elsewhere,
    /// In its release's namespace, while the object is in another or in none.
    ReleaseNamespace,
    /// In the object's own namespace or a trusted one.
    Authoritative,
}
