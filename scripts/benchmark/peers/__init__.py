"""The other contenders, one module for each library."""
