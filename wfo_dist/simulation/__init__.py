"""Targets to returns and scores."""
