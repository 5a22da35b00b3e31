"""Users' files to bars."""
