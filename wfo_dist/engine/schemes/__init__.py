"""Validation around events, across purged blocks and across instruments."""
