"""A small neural network that forecasts next week's change from the last few."""

from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from wfo_dist import model
from wfo_dist.indicators import lag, returns


@model(estimator=make_pipeline(StandardScaler(), MLPRegressor(activation="tanh", batch_size=16)), horizon=1)
def network(bars, weeks: int):
    change = returns(bars.close)
    return [lag(change, ago) for ago in range(weeks)]
