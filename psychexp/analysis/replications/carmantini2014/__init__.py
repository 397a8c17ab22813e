"""Object categorisation with SUSTAIN, after Carmantini, Cangelosi & Wills (2014)."""
