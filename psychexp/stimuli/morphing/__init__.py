"""Continua and averages of the faces in a stimulus set."""
