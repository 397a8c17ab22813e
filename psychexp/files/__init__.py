"""File input and output: tolerant readers of text, tables and images, and atomic writers."""
