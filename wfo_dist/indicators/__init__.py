"""Series from series."""
