"""The trial count and holdout looks."""
