"""Map a log's columns to the fields of a trial."""
