"""Files and frames to timed rows of numbers, by symbol."""
