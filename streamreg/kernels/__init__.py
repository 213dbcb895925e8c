"""Compiled loops over plain arrays. Python decides; a kernel only loops."""
