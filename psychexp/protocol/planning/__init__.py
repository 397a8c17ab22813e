"""Assign stimuli, conditions and keys to each subject's trials."""
