"""Searching a model's cells on one split: whose bars it learns from and when, and whose it then forecasts."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from importlib.metadata import version

import numpy as np

from wfo_dist.activity import calling
from wfo_dist.arrays import Array, Bools, Floats, Hashes, Span, evenly_spaced
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StrategyError, StudyError, WfoError
from wfo_dist.hashing import digest
from wfo_dist.job import Job, LoadedStudy
from wfo_dist.job.identity import whole_floats
from wfo_dist.ledger import identity
from wfo_dist.machine import one_thread
from wfo_dist.models.definition import LoadedModel
from wfo_dist.models.estimators import (
    Forecaster,
    configured,
    forecast_rows,
    noting_warnings,
    refuse_peeking,
    repeatable,
    stages,
)
from wfo_dist.models.inputs import Inputs
from wfo_dist.models.samples import Samples, touching
from wfo_dist.models.training import (
    CURVES,
    FEWEST_FITTED,
    Attempt,
    Candidate,
    Comparison,
    Trained,
    Trainer,
    same_side,
    targets_of,
)
from wfo_dist.scoring.cost import CostModel
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.scoring.scorer import Find, Scorer, Tried, evaluation, no_scores, open_sweep
from wfo_dist.strategies import causality
from wfo_dist.study.cells import Cells, Parameters
from wfo_dist.validation.presence import Member
from wfo_dist.validation.split import SelectionGroup, Split, clipped, length
from wfo_dist.version import ARITHMETIC_VERSION

_MOST_IN_SAMPLE = 50_000  # Of a fit's forecasts of its own samples, the latest are kept.
_FIT_VERSION = 4
_RERUNS = 6  # Of the look-ahead checks, for each instrument of each split: every split draws other cuts.
_CHECKED_FEATURE_SETS, _CHECKED_INSTRUMENTS, _TIMED_SYMBOLS, _TIMED_PASSES = 4, 2, 8, 4
_SECONDS_A_SPLIT, _COPIES_OF_SAMPLES = 1e-3, 4


class ModelScorer(Scorer):
    """Each cell is fitted without some withheld samples, and scored on them: by its forecasts, or by trading them.

    The store keeps a fit's scores, curves and forecasts, but never the model. It holds one instrument's bars at a time.
    """

    forecasts_tests = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert isinstance(job.strategy, LoadedModel) and job.study.model is not None
        self.model, self.settings = job.strategy, job.study.model
        self._load: Callable[[str], Instrument] = lru_cache(1)(lambda s: job.members[s].entry.load(job.store))

    @staticmethod
    def signals(loaded: LoadedStudy, cells: Cells, bars: Instrument) -> Iterator[tuple[Parameters, Array]]:
        assert isinstance(loaded.strategy, LoadedModel)
        inputs = Inputs(loaded.strategy, bars)
        for parameters in _feature_sets(loaded.strategy, loaded.strategy_cells(cells)):
            for number, feature in enumerate(inputs.features(dict(parameters)).T):
                yield dict(parameters, feature=number), feature[None]

    def key(self) -> str:
        """Unless candidates are traded, costs, exits and sizes are no part of it, so changing them refits nothing."""
        trades = self.settings.is_chosen_by_trading
        settings = self.settings.model_dump(exclude=None if trades else {"short", "threshold"})
        versions = _FIT_VERSION, ARITHMETIC_VERSION, version("scikit-learn")
        return digest(
            versions, self.model.cache_key, whole_floats(self.job), settings, trades and super().key()
        )

    def cell_key(self, cells: Cells) -> Hashes:
        if self.settings.is_chosen_by_trading:
            return super().cell_key(cells)
        return identity.cell_hashes(self.job.strategy_cells(cells), self.model.defaults)

    def trials(self, cells: Cells) -> Hashes:
        return identity.model_candidates(super().trials(cells), self.settings)

    def specified(self, search: str) -> object:
        return identity.model_search(search, self.settings, self.job.study.search.seed)

    def groups(self) -> list[SelectionGroup]:
        groups = [
            replace(group, splits=splits)
            for group in super().groups()
            if (splits := tuple(split for split in group.splits if self._live(group, split)))
        ]
        if all(split.is_pending for group in groups for split in group.splits):
            raise StudyError(
                "No fold has instruments that are live both in training and in its test. Give more data."
            )
        return groups

    def split_key(self, group: SelectionGroup, split: Split) -> str:
        """The bars that a fit reads, and its windows as dates."""
        job, split = self.job, self._live(group, split) or split
        end = max(split.training[1], split.testing[1])
        bars = [
            job.panel.bars_key(job.members[s], end)
            for s in sorted({*split.train_symbols, *split.test_symbols})
        ]
        trained = [job.calendar[self._training_sessions(split, symbol)] for symbol in split.train_symbols]
        # Dates that the data has: the coming session's is only expected.
        windows = [job.calendar[max(start - 1, 0) : stop] for start, stop in split.test]
        # A portfolio's account also depends on when each member may be held.
        traded = self.settings.is_chosen_by_trading and super().split_key(group, split)
        return digest(
            bars, split.train_symbols, trained, split.test_symbols, windows, self._seed(split), traded
        )

    def bars(self, group: SelectionGroup, split: Split) -> float:
        members = (self.job.members[symbol] for symbol in split.train_symbols or group.symbols)
        return length(split.train) * sum(member.entry.bars / len(member.own) for member in members)

    def check_look_ahead(self) -> None:
        job, seed = self.job, self.job.study.search.seed
        rows = evenly_spaced(len(self._typical_sets), _CHECKED_FEATURE_SETS)
        for member in job.panel.oldest(_CHECKED_INSTRUMENTS):
            inputs = Inputs(self.model, self._instrument(member.symbol, len(job.calendar)).seen)
            for row in rows:
                inputs.check_features(dict(self._typical_sets[row]), seed, causality.RERUNS // len(rows))
            inputs.check_label(seed, causality.RERUNS)

    def measure(self, group: SelectionGroup, batches: Sequence[Cells], seconds: float) -> CostModel:
        """Fit a middling cell twice, on a split of middling size. The two must agree."""
        split = sorted(group.splits, key=partial(self.bars, group))[len(group.splits) // 2]
        split = self._live(group, split) or split
        split = replace(split, train_symbols=split.train_symbols[:_TIMED_SYMBOLS])
        started, bars = time.process_time(), self.bars(group, split)
        samples, seed, settings = self.samples(split), self._seed(split), self.settings
        checks = (_RERUNS + 3) / len(self._typical_sets)  # Of the chosen features, beside computing every set
        reading = (time.process_time() - started) * (1 + checks) + _SECONDS_A_SPLIT
        if samples.labelled.sum() < FEWEST_FITTED:
            return CostModel(reading / bars)
        typical = self.job.typical_cells
        (candidate,) = self._candidates(typical.take(slice(len(typical) // 2, len(typical) // 2 + 1)))
        rows, passes = samples.labelled & samples.has(candidate.feature_set), settings.passes
        features, labels = samples.features[candidate.feature_set][rows], samples.labels[rows]
        answers: list[list[Floats]] = [[], []]
        for forecasts in answers:
            with self._explained(group, split), noting_warnings(), repeatable(seed), one_thread():
                clock = [time.process_time()]
                estimator = configured(self.model.definition.estimator, dict(candidate.arguments), seed)
                for forecaster in stages(estimator, features, labels, passes and min(passes, _TIMED_PASSES)):
                    forecasts.append(forecaster(features))
                    clock.append(time.process_time())
        if not np.array_equal(answers[0], answers[1], equal_nan=True):
            raise StrategyError(
                f"The estimator of {self.model.name} gives two answers to the same samples. Give it a `random_state` "
                "parameter and draw its random numbers from that, which the study's seed then fills in."
            )
        one_fit = clock[1] - clock[0] + ((passes or 1) - 1) * np.diff(clock).min()
        # Shuffling stops at the first rival that does as well, so on noise it takes about this many.
        comparisons = 1 + (
            math.log(settings.shuffles) + np.euler_gamma if settings.has_gate("shuffled") else 0
        )
        # Cells that differ only in their exits share a fit.
        fits = len(set(self._candidates(batches[0]))) / len(batches[0])
        size = _COPIES_OF_SAMPLES * sum(8 * matrix.shape[1] for matrix in samples.features.values())
        return CostModel((reading + one_fit) / bars, one_fit * comparisons * fits / bars, sample_bytes=size)

    def search(self, group: SelectionGroup, split: Split, find: Find, earlier: Tried | None) -> Tried:
        """`earlier` is of no use, since the store does not keep the curves of every cell."""
        split, definition = self._live(group, split) or split, self.model.definition
        trainer = Trainer(
            definition.estimator,
            self.settings,
            definition.horizon,
            self._seed(split),
            definition.hit or same_side,
        )
        with self._explained(group, split), noting_warnings() as warned:
            samples, searched = self.samples(split), list[Tried]()
            trained = trainer.train(samples, partial(self._compare, split, samples, find, searched))
            best = trained.comparison and trained.comparison.best
            arrays = {
                "curves": best.curves if best else np.full((len(CURVES), self.settings.passes or 1), np.nan)
            }
            if best and trained.forecaster is not None:
                refuse_peeking(
                    trained.forecaster, samples.complete(best.candidate.feature_set), self.model.name
                )
                bars, values = zip(
                    *self._forecasts(split, dict(best.candidate.feature_set), trained.forecaster), strict=True
                )
                arrays |= {
                    "first_bars": np.array(bars),
                    "ends": np.cumsum([*map(len, values)]),
                    "forecasts": np.concatenate(values),
                }
                arrays |= _in_sample(samples, best.candidate, trained)
        tried = searched[0] if searched else find(no_scores)
        details = {
            "status": trained.status,
            "fitted": trained.fitted,
            "withheld": trained.withheld,
            "frozen_pass": best.passes if best and tried.parameters is not None else 0,
            "rivals": [score if np.isfinite(score) else None for score in trained.rivals],
            "warnings": warned[:5],
            "test_symbols": split.test_symbols,
            "shown_symbol": split.train_symbols[int(arrays.pop("owner", 0))],
        }
        return replace(
            tried, parameters=tried.parameters if trained.forecaster else None, details=details, arrays=arrays
        )

    def samples(self, split: Split) -> Samples:
        """Every cell is given the same samples: those for which all the typical sets of features have values.

        Those without a label stay if cells are traded, or the future would decide which bars are traded.
        """
        horizon, parts = self.model.definition.horizon, []
        for owner, (symbol, instrument) in enumerate(self._trained_on(split)):
            inputs, times = Inputs(self.model, instrument.seen), instrument.seen.time.view(np.int64)
            labels, sessions = inputs.labels(), np.searchsorted(self.job.calendar, instrument.seen.session)
            for test in split.test:
                labels[touching(instrument.bars(test), horizon)] = np.nan
            kept = self._training_sessions(split, symbol)[sessions]
            rows = np.flatnonzero(kept if self.settings.is_chosen_by_trading else kept & ~np.isnan(labels))
            features = {own: inputs.features(dict(own))[rows] for own in self._typical_sets}
            whole = ~np.any([np.isnan(matrix).any(axis=1) for matrix in features.values()], axis=0)
            rows, features = rows[whole], {own: matrix[whole] for own, matrix in features.items()}
            owners, until = np.full(len(rows), owner), times.take(rows + horizon, mode="clip")
            parts.append(Samples(features, labels[rows], times[rows], until, owners, rows, sessions[rows]))
        return Samples.pooled(parts)

    def _compare(
        self,
        split: Split,
        samples: Samples,
        find: Find,
        searched: list[Tried],
        attempt: Callable[[Candidate], Attempt],
        withheld: Bools,
    ) -> Comparison:
        """One whole search, on the real labels or on shuffled ones. It is added to `searched`."""
        attempts: dict[Candidate, Attempt] = {}

        def evaluate(cells: Cells) -> tuple[Floats, Bools]:
            candidates = self._candidates(cells)
            self._add_features(split, samples, {each.feature_set for each in candidates})
            attempts.update(
                {each: attempt(each) for each in dict.fromkeys(candidates) if each not in attempts}
            )
            scores = np.array([attempts[each].score for each in candidates])
            if not self.settings.is_chosen_by_trading:
                return scores, ~np.isnan(scores)
            traded, eligible = self._traded(split, samples, withheld, attempts, cells)
            return np.where(np.isnan(scores), np.nan, traded), eligible & ~np.isnan(scores)

        searched.append(tried := find(evaluate))
        if tried.parameters is None or tried.chosen is None:
            return Comparison(max(attempts.values(), key=lambda each: each.merit))
        return Comparison(
            attempts[self._candidates(Cells.of([tried.parameters]))[0]], tried.scores[tried.chosen]
        )

    def _traded(
        self,
        split: Split,
        samples: Samples,
        withheld: Bools,
        attempts: Mapping[Candidate, Attempt],
        cells: Cells,
    ) -> tuple[Floats, Bools]:
        """The objective of trading each cell's forecasts of the withheld samples, which end the training."""
        owners, bars = samples.owner[withheld], samples.bar[withheld]

        def load(job: Job, member: Member, end: int) -> LoadedInstrument:
            own = owners == split.train_symbols.index(member.symbol)

            def targets(some: Cells, count: int) -> Array:
                tile = np.zeros((len(some), 1, count), np.int8)
                tile[:, 0, bars[own]] = [
                    targets_of(attempts[each].forecasts[own], self.settings)
                    for each in self._candidates(some)
                ]
                return tile

            return LoadedInstrument(job, member, end, self._load(member.symbol), targets)

        window = clipped(split.train, (int(samples.session[withheld].min()) + 1, split.training[1]))
        if not window:
            return no_scores(cells)
        group = SelectionGroup(
            split.train_symbols, self.job.splitter.is_portfolio, (Split(0, window, split.test),)
        )
        return evaluation(open_sweep(self.job, group, load))(cells)

    def _add_features(self, split: Split, samples: Samples, wanted: set[tuple]) -> None:
        """Those of a sampler's cells that are not among the typical ones."""
        if new := list(wanted - samples.features.keys()):
            parts = []
            for owner, (_, instrument) in enumerate(self._trained_on(split)):
                inputs, rows = Inputs(self.model, instrument.seen), samples.bar[samples.owner == owner]
                parts.append([inputs.features(dict(own))[rows] for own in new])
            samples.features.update(zip(new, map(np.vstack, zip(*parts, strict=True)), strict=True))

    def _forecasts(
        self, split: Split, parameters: Parameters, forecaster: Forecaster
    ) -> Iterator[tuple[int, Floats]]:
        """For each test's bars and the one before, whose target is the first to be acted on inside it."""
        end = max(split.training[1], split.testing[1])
        seed = self.job.study.search.seed + end + split.number
        for symbol in split.test_symbols:
            instrument = self._instrument(symbol, end)
            inputs = Inputs(self.model, instrument.seen)
            inputs.check_features(parameters, seed, _RERUNS)
            inputs.check_label(seed, _RERUNS)
            features = inputs.features(parameters)
            for bars in map(instrument.bars, split.test):
                first = max(bars.start - 1, 0)
                yield first, forecast_rows(forecaster, features[first : bars.stop])

    def _live(self, group: SelectionGroup, split: Split) -> Split | None:
        """The split with both its sets of symbols given, unless it has none to learn from or none to trade."""

        def live(symbols: tuple[str, ...], spans: Sequence[Span]) -> tuple[str, ...]:
            # A span that ends with the data includes the coming session.
            windows = [slice(start, end + (end == len(self.job.calendar))) for start, end in spans]
            found = (
                s for s in symbols or group.symbols if any(self.job.members[s].live[w].any() for w in windows)
            )
            return tuple(found) if group.is_portfolio else group.symbols

        trained, tested = live(split.train_symbols, split.train), live(split.test_symbols, split.test)
        return replace(split, train_symbols=trained, test_symbols=tested) if trained and tested else None

    def _trained_on(self, split: Split) -> Iterator[tuple[str, LoadedInstrument]]:
        """Labels reach past the training into its purge, but never into a test that follows all of it."""
        is_later = split.training[1] <= split.testing[0]
        end = split.testing[0] if is_later else max(split.training[1], split.testing[1])
        return ((symbol, self._instrument(symbol, end)) for symbol in split.train_symbols)

    def _training_sessions(self, split: Split, symbol: str) -> Bools:
        """A portfolio learns from each member only while it is live."""
        used, live = np.zeros(len(self.job.calendar), bool), self.job.members[symbol].live
        for span in split.train:
            used[slice(*span)] = live[slice(*span)] if self.job.splitter.is_portfolio else True
        return used

    def _instrument(self, symbol: str, end: int) -> LoadedInstrument:
        return LoadedInstrument(self.job, self.job.members[symbol], end, self._load(symbol))

    def _seed(self, split: Split) -> int:
        """From nothing that a later bar, a new listing or a file's name can change."""
        dates = self.job.calendar[[(start, end - 1) for start, end in split.train]]
        return int(digest(self.job.study.search.seed, dates)[:8], 16)

    def _candidates(self, cells: Cells) -> list[Candidate]:
        features, estimator = self.model.feature_arguments, self.model.estimator_arguments
        return [
            Candidate(tuple(features(cell).items()), tuple(estimator(cell).items()))
            for cell in self.job.strategy_cells(cells)
        ]

    @cached_property
    def _typical_sets(self) -> list[tuple]:
        return _feature_sets(self.model, self.job.strategy_cells(self.job.typical_cells))

    @contextmanager
    def _explained(self, group: SelectionGroup, split: Split) -> Iterator[None]:
        try:
            with calling(self.model.name, "the portfolio" if group.is_portfolio else group.label):
                yield
        except (WfoError, MemoryError):
            raise
        except Exception as error:
            start, end = self.job.calendar[[split.training[0], split.training[1] - 1]]
            raise StrategyError(
                f"Fitting {self.model.name} on {group.name} from {start} "
                f"to {end} failed: {self.model.source.explain(error)}"
            ) from error


def _in_sample(samples: Samples, candidate: Candidate, trained: Trained) -> dict[str, Array]:
    """For the report: the forecasts of the first instrument that the model learnt from."""
    assert trained.judged is not None
    fitted, withheld, forecaster = trained.judged
    owner = samples.owner[fitted][0]
    rows = np.flatnonzero((fitted | withheld) & (samples.owner == owner))[-_MOST_IN_SAMPLE:]
    return {
        "owner": owner,
        "sample_bars": samples.bar[rows].astype(np.int32),
        "sample_forecasts": forecaster(samples.features[candidate.feature_set][rows]).astype(np.float32),
        "sample_is_withheld": withheld[rows],
    }


def _feature_sets(model: LoadedModel, cells: Cells) -> list[tuple]:
    """The distinct values of the features' parameters. Cells that differ only in the estimator share one."""
    return list(dict.fromkeys(tuple(model.feature_arguments(cell).items()) for cell in cells))
