"""Fitted models: features and labels from bars, and estimators trained, compared and gated on them."""

from wfo_dist.models.definition import LoadedModel, ahead, model, recognise

__all__ = ["LoadedModel", "ahead", "model", "recognise"]
