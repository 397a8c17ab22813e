"""Match incoming sessions to those that the study already has."""
