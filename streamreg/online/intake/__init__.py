"""What lies between a line of input and the learner; start at `intake`."""
