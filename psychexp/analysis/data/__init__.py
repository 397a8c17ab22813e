"""The inputs of every analysis: included trials, their design and response counts by stimulus."""
