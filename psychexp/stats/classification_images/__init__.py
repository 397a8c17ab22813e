"""Classification images from reverse correlation: estimators, validation and permutation maps."""
