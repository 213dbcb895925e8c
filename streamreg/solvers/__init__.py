"""Solvers take arrays and return arrays. Iterative ones are given a function to evaluate with."""
