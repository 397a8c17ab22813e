"""One report section for each analysis."""
