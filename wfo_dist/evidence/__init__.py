"""Statistics of a result."""
