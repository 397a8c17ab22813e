"""From photographs to an aligned and equated stimulus set."""
