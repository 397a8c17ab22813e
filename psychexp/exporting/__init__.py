"""Export a study as a BIDS data set."""
