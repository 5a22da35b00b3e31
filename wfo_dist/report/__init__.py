"""Show a result: terminal and HTML."""
