"""Objects on disk or S3."""
