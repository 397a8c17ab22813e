"""Psychometric functions and thresholds along continua."""
