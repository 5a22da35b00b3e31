"""Bars to targets."""
