"""Read the label and the response of each kind of task."""
