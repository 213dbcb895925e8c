"""Peers that take their whole model from `job.settings`, one module for each library."""
