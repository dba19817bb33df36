"""Runs: the loop in which the model replies and its tools are called."""
