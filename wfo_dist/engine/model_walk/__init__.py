"""Walking a fitted model forward: fit each training window, freeze the model, and trade its forecasts."""
