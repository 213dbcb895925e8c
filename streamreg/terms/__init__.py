"""Columns to terms: the same code for training, prediction and streams."""
