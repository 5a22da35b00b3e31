"""The wfo command."""
