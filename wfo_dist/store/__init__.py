"""Versioned, checksummed objects in a folder or an S3 bucket."""

from wfo_dist.store.store import Store

__all__ = ["Store"]
