"""The methods text, written from what the sessions recorded."""
