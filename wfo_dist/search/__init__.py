"""Grids, samplers and selection."""
