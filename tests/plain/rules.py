"""Strategies, from their definitions."""

from tests.plain.objectives import mean


def sma_cross(frame, fast, slow, short=False):
    closes = frame["close"].tolist()

    def target(end):
        if end < max(fast, slow):
            return 0
        return 1 if mean(closes[end - fast : end]) > mean(closes[end - slow : end]) else -int(short)

    return [target(end) for end in range(1, len(closes) + 1)]
