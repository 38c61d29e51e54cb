"""The reference backend: it runs IR of any level from each axiom's own semantics."""
