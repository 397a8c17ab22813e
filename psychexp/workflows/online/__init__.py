"""`serve`: recruit participants, and run their sessions in their browsers."""
