"""streamreg as a contender, one module for each way to use it."""
