"""The presenter for browsers: an HTTP application, and the player that it serves."""
