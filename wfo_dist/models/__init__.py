"""Fitted models: features and labels to targets."""
