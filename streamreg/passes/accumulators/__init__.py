"""Everything that a pass computes. `base` has the protocol."""
