"""Simulated observers for any task, with one observer across all phases of a subject."""
