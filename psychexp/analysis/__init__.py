"""From a trial table to result tables."""
