"""One module for each command's job. `psychexp` exports their functions."""
