"""Which passes a fit needs. `plans` is the way in."""
