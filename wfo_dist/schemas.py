"""The types of what users are given: the summary, the plan, next.json, the ledger's listing and the tables.

At run time the documents are plain dicts of JSON values. tests/report/test_schemas.py holds real results to these
types, so a new field needs a line here. The comment at the end of that line describes it in the manual's reference.
"""

from typing import Any, Literal, NotRequired, TypedDict

Day = str  # YYYY-MM-DD
Figure = float | None  # None where it is undefined
Bounds = list[Figure] | None  # The low and high ends of a 95% interval
Parameters = dict[str, bool | int | float | str]
Verdict = Literal["pass", "inconclusive", "fail"]


class Performance(TypedDict):
    sessions: int  # The number of sessions.
    sharpe: Figure  # The yearly Sharpe ratio, in excess of the risk-free rate.
    total_return: Figure  # The return over all the sessions, as a fraction.
    annual_return: Figure  # The compound yearly return.
    volatility: Figure  # The yearly standard deviation of the returns.
    max_drawdown: Figure  # The deepest fall from a peak, as a positive fraction.


class OutOfSample(Performance):
    first_session: Day  # The first session that was tested.
    last_session: Day  # The last session that was tested.
    ruined: NotRequired[dict[str, Day]]  # If the account was ruined, the date, under every symbol.


class WithoutDoubtful(Performance):
    left_out: list[Day]  # The sessions that have a doubtful price.


class TradeStatistics(TypedDict):
    count: int  # The number of holdings, each from an entry to its exit or reversal.
    hit_rate: Figure  # The share of the holdings that made a profit.
    profit_factor: Figure  # The winners' profits over the losers' losses, as shares of equity.
    holding_sessions: Figure  # The mean length of a holding, in sessions.
    holding_bars: Figure  # The mean length of a holding, in bars.
    exposure: Figure  # The mean gross exposure, as a share of equity.
    turnover: Figure  # The value traded in a year, over equity.
    break_even_cost_bps: Figure  # The cost that would leave no excess return, to first order.


class FoldTrades(TradeStatistics):
    fold: int  # The fold in which these holdings were opened.


class ResampledDrawdown(TypedDict):
    exits: int  # The sessions on which a holding ended. The returns are cut after each, and the pieces drawn.
    p05: float  # The largest drawdown is shallower than this in one resample of twenty.
    median: float  # The largest drawdown of the typical resample.
    p95: float  # It is deeper than this in one resample of twenty.
    edges: list[float]  # The edges of a histogram of the resamples' largest drawdowns.
    counts: list[int]  # The number of resamples in each of its bins.


class Trades(TradeStatistics):
    resampled_drawdown: ResampledDrawdown | None  # The drawdowns of resampled trades. It needs ten exits.
    by_fold: list[FoldTrades]  # The same figures for each fold. It is empty under `cpcv`.


class FoldDates(TypedDict):
    fold: int  # The fold's number, from 0.
    train_start: Day  # The first session of its training.
    train_end: Day  # The last session of its training.
    test_start: Day  # The first session of its test.
    test_end: Day  # The last session of its test.
    held_out: NotRequired[str]  # The groups that it tests, under a scheme that has groups.


class InstrumentSummary(TypedDict):
    first_session: Day  # The instrument's first session in the data.
    last_session: Day  # Its last session.
    bars: int  # Its number of bars.
    data_hash: str  # A hash of its bars.
    equity: Figure  # The final equity of an account that starts at 1 and trades it alone.
    profit: Figure  # Its part of the shared account's profit.


class AccountSummary(TypedDict):
    equity: Figure  # The final equity, from a start of 1.
    interest: Figure  # The interest earned, less that paid.
    gross_exposure: dict[Literal["mean", "max"], Figure]  # Longs plus shorts, as a share of equity.
    net_exposure: dict[Literal["mean", "min", "max"], Figure]  # Longs less shorts, as a share of equity.
    too_dear: list[str]  # The symbols for which some order could not afford one lot.


class VariationRun(TypedDict):
    name: str  # The variant's name.
    changes: dict[str, str]  # The settings in which it differs from the study.
    specification: str  # Its identity in the ledger.
    oos: OutOfSample  # Its out-of-sample figures.


class Variations(TypedDict):
    share_positive: float  # The share of `runs` whose out-of-sample Sharpe ratio is positive.
    runs: list[VariationRun]  # The study, and then each variant in the order written.


class HoldoutLook(TypedDict):
    number: int  # The look's number in the store.
    specification: str  # The identity of the study that took it.
    name: str  # That study's name.
    symbols: int  # The number of symbols that it covered.
    first_session: Day  # The first session that it covered.
    last_session: Day  # The last session that it covered.
    recorded: str  # When it was taken.
    follows: list[int]  # If it was forced, the earlier looks at the same symbols and dates.
    repeated: NotRequired[bool]  # Whether this is the recorded result, shown again.


class WorkDone(TypedDict, total=False):
    """What a run took. Only this part of a summary differs between two runs of one study."""

    computed: int  # The units of work that were computed.
    reused: int  # The units of work that the store already had.
    planned_cpu_seconds: float  # What the plan expected.
    ray: str  # Where the tasks ran.
    workers: int  # The number of workers.
    tasks: int  # The number of tasks.
    cpu_seconds: float  # The CPU time used or, on a cluster, held.
    wall_seconds: float  # The time by the clock.
    money: Figure  # What it cost, if a price was given.
    driver_peak_bytes: int  # The most memory that the main process used.
    worker_peak_bytes: int  # The most memory that a worker used.
    command: str | None  # The command that gives this result again, if there is one.
    store: str  # The store that was used.
    new_store: bool  # Whether its ledger was empty.


class VerdictTests(TypedDict):
    first_session: Day | None  # The first session that the tests used.
    last_session: Day | None  # The last session that they used.
    sessions: int  # The number of those sessions.
    sharpe: Figure  # The Sharpe ratio over them.
    specifications: int  # The studies that share an instrument and a date with this one, itself included.
    looks: int  # The number of results, this one included, that count against it.
    effective_looks: float  # How many independent looks those are worth.
    picks: list[dict[str, Any]]  # The largest gains from hindsight, in symbols and in cells.
    scores: dict[str, Figure]  # Each test's score, which is standard normal on noise.
    deflated_sharpe: Figure  # The confidence that the Sharpe ratio is more than luck.
    beyond_holding: Figure  # The confidence that the return beyond buy and hold is more than luck.
    beyond_benchmarks: Figure  # The same for the return beyond the benchmarks.
    needed: float  # The confidence that each test must reach.
    years_to_pass: Figure  # How many more years like these a pass would take.


class Bootstrap(TypedDict):
    resamples: int  # The number of resamples.
    sharpe_edges: list[float]  # The edges of the histogram's bins.
    sharpe_counts: list[int]  # The number of resamples in each bin.


class Histogram(TypedDict):
    edges: list[float]  # The edges of the bins.
    counts: list[float]  # The number in each bin.


class AgainstMarket(TypedDict):
    beta: Figure  # The beta to buy and hold.
    alpha: Figure  # The yearly return beyond that beta.
    alpha_interval: Bounds  # Its 95% interval.


class TrendTest(TypedDict):
    annual_return_change_a_year: Figure  # How much the yearly return has changed each year.
    p_value: Figure  # The chance of a slope this low if returns were steady.
    dwindles: bool  # Whether that chance is at most 5%.


class InSampleBest(TypedDict):
    best_sharpe: Figure  # The best Sharpe ratio of any cell over all the training sessions.
    symbol: str | None  # The instrument that had it, unless all share one choice.
    parameters: Parameters  # The cell that had it.
    sessions: int  # The number of sessions behind it.
    trials: int  # The number of trials in the ledger.
    effective_trials: Figure  # How many independent trials those are worth.
    effective_cells: Figure  # How many independent cells this study's are worth.
    sharpe_by_luck: Figure  # The best Sharpe ratio to expect from `trials` trials of noise.
    deflated_sharpe: Figure  # The confidence that the best is more than luck, given `trials`.
    deflated_by_effective: Figure  # The same, given `effective_trials`.
    neighbour_correlation: Figure  # The median correlation between neighbouring cells' returns.
    cell_correlation: Figure  # The mean correlation of returns beyond holding, in a sample of cells.
    grid_too_fine: bool  # Whether neighbouring cells correlate at 0.98 or more.


class InstrumentEvidence(TypedDict):
    symbol: str  # The instrument.
    sessions: int  # The number of sessions on which it was tested.
    sharpe: Figure  # The Sharpe ratio of an account that trades it alone.
    buy_and_hold_sharpe: Figure  # The Sharpe ratio of holding it.
    total_return: Figure  # The return of the account that trades it alone.
    profit: Figure  # Its part of the shared account's profit.
    p_value: Figure  # For a mean return above zero, corrected for the number of instruments by StepM.
    significant: bool  # Whether that p-value is significant.


class FoldGrowth(TypedDict):
    fold: int  # The fold's number.
    train: Figure  # The chosen cells' yearly log growth in training.
    test: Figure  # Their yearly log growth in the test.


class FoldShape(TypedDict):
    fold: int  # The fold's number.
    shape: Literal["plateau", "spike"]  # The shape around its choice.
    kept: float  # The share of the chosen cell's score that its neighbourhood keeps.


class Neighbourhood(TypedDict):
    shape: Literal["plateau", "spike"] | None  # A plateau if `kept` is at least 70%.
    kept: Figure  # The share of the chosen cell's score that its neighbourhood keeps, in the median fold.
    on_edge: dict[str, float]  # For each axis, the share of the choices at either end of it.
    by_fold: list[FoldShape]  # The same for each fold.


class Stability(TypedDict):
    changed: Figure  # The share of the folds whose choice differs from the one before.
    mean_move: dict[str, float]  # For each axis, the mean move between folds as a share of its length.


class NoiseTest(TypedDict):
    best_sharpes: list[Figure]  # Each noise path's best in-sample Sharpe ratio.
    real_best_sharpes: list[Figure]  # For each path, the best on the same instrument's real sessions.
    real_best_sharpe: Figure  # The median of those.
    share_at_least_real: Figure  # The share of the paths on which noise did at least as well.
    drift: Literal["kept", "removed"]  # Whether the paths kept the market's mean return.
    paths: int  # The number of paths.
    members: int  # The number of instruments in each path.
    cells: int  # The number of cells searched on each path.
    reduced: bool  # Whether these numbers were cut to save time.


class Evidence(TypedDict):
    deflated_sharpe: Figure  # The confidence that the Sharpe ratio is more than luck, given the looks.
    hindsight: dict[str, Any] | None  # The larger gain from picking symbols or cells that had been seen.
    tests: VerdictTests  # The tests that decide the verdict.
    block_length: float  # The bootstrap's mean block, in sessions, by the Politis-White rule.
    block_reason: str  # A sentence on the autocorrelation behind it.
    sharpe_interval: Bounds  # The 95% bootstrap interval of the Sharpe ratio.
    total_return_interval: Bounds  # The same for the total return.
    annual_return_interval: Bounds  # The same for the yearly return.
    max_drawdown_interval: Bounds  # The same for the deepest drawdown. It is optimistic.
    bootstrap: Bootstrap | None  # The histogram of the resampled Sharpe ratios.
    effective_sample: dict[str, Figure]  # How many sessions, holdings and signals are independent.
    market: AgainstMarket  # The result against buy and hold.
    regimes: dict[str, dict[str, Figure]]  # Results in the more and less trending and volatile quarters.
    years: list[dict[str, Figure]]  # Results by calendar year.
    trend: TrendTest  # Whether the returns are fading.
    # The rest need the search, so a holdout has none of them.
    pbo: NotRequired[Figure]  # The probability of backtest overfitting. Noise averages 0.5.
    pbo_logits: NotRequired[Histogram | None]  # The histogram behind it.
    in_sample: NotRequired[InSampleBest | None]  # The best training result, deflated by the trials.
    instruments: NotRequired[list[InstrumentEvidence]]  # Each instrument's own result.
    walk_forward_efficiency: NotRequired[Figure]  # Log growth out of sample over that in sample.
    growth_by_fold: NotRequired[list[FoldGrowth]]  # Both growths for each fold.
    neighbourhood: NotRequired[Neighbourhood]  # Whether the choices lie on plateaus or on spikes.
    stability: NotRequired[Stability]  # How much the choices move between folds.
    noise: NotRequired[NoiseTest]  # The same search on shuffled sessions.


class EventsSummary(TypedDict):
    events: int  # The number of events within the data.
    folds: int  # The number of them that gave a fold.
    traded: int  # The number of folds that found a cell to choose.
    train: int  # The sessions of training after each event.
    instruments: list[dict[str, Any]]  # The same counts for each `symbol`, and its `test_sessions`.


class CpcvSummary(TypedDict):
    groups: list[list[Day]]  # Each group's first and last date.
    test_groups: int  # The number of groups that each split tests.
    purge: int  # The sessions dropped on each side of a test.
    embargo: dict[str, Any]  # The `sessions` dropped after each test, and how they were measured.
    splits: list[dict[str, Any]]  # Each split's groups, training spans and scores.
    paths: list[dict[str, Any]]  # Each path's splits and performance.


class KfoldSummary(TypedDict):
    same_dates: bool  # Whether training and validation share their dates.
    groups: list[list[str]]  # Each group's symbols.
    names: list[str]  # Each group's name.
    strata: dict[str, str]  # Each symbol's sector or cluster.
    folds: list[dict[str, Any]]  # Each fold's choice, its training and validation figures, and its peaks.


class ModelSummary(TypedDict):
    horizon: int  # The number of bars that the label looks ahead.
    passes: int | None  # The number of passes over the samples.
    gates: list[str]  # The checks that each fit had to pass.
    max_gap: float  # The setting of the gap gate.
    score: str  # What `train_score` measures.
    fits: int  # The number of fits that had a test.
    accepted: int  # The number of them that were traded.
    rejected: dict[str, int]  # The number rejected for each reason.
    folds: list[dict[str, Any]]  # The same counts for each fold.
    curves: dict[str, list[Figure]] | None  # The mean learning curves.
    examples: list[dict[str, Any]]  # Up to 12 fits, with their own curves.
    forecasts: dict[str, Any] | None  # The forecasts' hit rate, bias and root mean square error.
    period_months: NotRequired[int]  # The length of each of `periods`: 1, 3 or 12 months.
    periods: list[dict[str, Any]]  # The same figures for each period.
    spans: list[dict[str, Any]]  # The figures of each span in `spans.parquet`.


StudyTrials = TypedDict("StudyTrials", {"study": int, "global": int})
StoreTrials = TypedDict("StoreTrials", {"global": int, "declared": int})
Specifications = TypedDict("Specifications", {"global": int})


class _EverySummary(TypedDict):
    format_version: int  # The version of this format, which is 1.
    name: str  # The study's name.
    strategy: dict[Literal["name", "code"], str]  # The strategy's name, and a hash of its code.
    trials: StudyTrials  # The number of trials in this study, and in the whole store.
    specifications: Specifications  # The number of distinct studies in the store.
    oos: OutOfSample  # The figures of the out-of-sample series.
    without_doubtful: WithoutDoubtful | None  # The same without doubtful prices, if it used any.
    buy_and_hold: Performance  # The figures of holding the same instruments.
    notes: list[str]  # What you should know about how this result was made.
    settings: dict[str, dict[str, Any]]  # The study, with its defaults filled in.
    work: WorkDone  # The time, memory and money that the run took.
    files: list[str]  # The names of the result's data files.


class Tracing(TypedDict):
    traced: bool  # Whether the rule can be recorded and evaluated for many cells at a time.
    reason: str | None  # Why it cannot.


class PortfolioSummary(TypedDict):
    long_profit: float  # The profit of the long positions, after costs, for an account that starts at 1.
    short_profit: float  # The same for the short positions.
    sector_profits: dict[str, float]  # The same for each sector.


class FoldForecasts(TypedDict):
    fold: int  # The fold's number.
    rank_correlation: Figure  # Of forecasts with labels across instruments, averaged over its bars.
    bars: int  # The number of test bars whose labels were known.


class RankedForecasts(TypedDict):
    rank_correlation: Figure  # The mean of the folds' rank correlations.
    by_fold: list[FoldForecasts]  # Each fold's own.


class Summary(_EverySummary, total=False):
    """summary.json, which is also `result.summary`."""

    # Of a run or a holdout
    specification: str  # The study's identity in the ledger.
    verdict: Verdict  # How far the result can be believed.
    reasons: list[str]  # The reasons for the verdict, as sentences.
    evidence: Evidence  # The statistics behind the verdict, and others.
    # Of a run or a backtest
    account: AccountSummary  # The account that all the instruments share.
    portfolio: PortfolioSummary  # For a portfolio strategy, where its profit came from.
    forecasts: RankedForecasts  # For a `forecaster`, how well it ranked the instruments.
    trades: Trades  # Statistics of the holdings.
    suspects: list[dict[str, str]]  # What looks wrong in the data.
    instruments: dict[str, InstrumentSummary]  # Each instrument's data and profit, by symbol.
    bar_size: str  # The length of a bar.
    tracing: Tracing  # Whether the rule took the fast path.
    reason: str | None  # The study's `validation.reason`.
    versions: dict[str, str | int]  # The versions of the software.
    stored_scores: dict[str, dict[str, Any]]  # Where the store keeps each instrument's training scores.
    # Of a run
    cells: int  # The number of cells in the parameter space.
    folds: list[FoldDates]  # Each fold's dates.
    cautions: list[str]  # What is worth knowing but does not decide the verdict.
    # Of a run of that kind
    without_excluded: Performance  # The out-of-sample figures without the periods of `validation.exclude`.
    search: dict[str, Any]  # For a sampler, what its search covered.
    variations: Variations  # For a study with variations, their results.
    events: EventsSummary  # For the `events` scheme, its counts.
    cpcv: CpcvSummary  # For the `cpcv` scheme, its groups, splits and paths.
    instrument_kfold: KfoldSummary  # For the `instrument_kfold` scheme, its groups and folds.
    model: ModelSummary  # For a model, its fits and forecasts.
    # Of a backtest
    parameters: Parameters  # For a backtest, the values that it traded.
    score: Figure  # For a backtest, its objective over the sessions after the warm-up.
    # Of a holdout
    holdout: HoldoutLook  # For a holdout, the record of the look.
    before_holdout: Performance  # For a holdout, the out-of-sample figures before it.


class _Findings(TypedDict):
    format_version: int  # The version of this format, which is 1.
    kind: Literal["sweep", "matrix"]  # The command that made it.
    name: str  # The study's name.
    strategy: dict[Literal["name", "code"], str]  # The strategy's name, and the hash of its code.
    instruments: list[str]  # The symbols.
    first_session: Day  # The first session that was scored in a sweep, or tested in a matrix.
    last_session: Day  # The last such session.
    sessions: int  # The number of those sessions.
    trials: StudyTrials  # The number of trials in this study, and in the whole store.
    specifications: Specifications  # The number of distinct studies in the store.
    suspects: list[dict[str, str]]  # What is suspect in the bars.
    notes: list[str]  # What a reader of the results should know.
    settings: dict[
        str, dict[str, Any]
    ]  # The study's settings. A matrix lists its lengths under `validation`.
    versions: dict[str, str | int]  # The versions of the product and its main libraries.
    work: WorkDone  # What it took.
    files: list[str]  # The tables' files.


class SweptCell(TypedDict):
    parameters: Parameters  # The cell.
    score: Figure  # Its objective on all the sessions.
    neighbourhood_score: Figure  # The mean score of the cell and its neighbours.


class SweptScores(TypedDict):
    defined: int  # The number of cells that have a score.
    median: Figure  # Their median score.
    share_positive: Figure  # The share of them that do better than break even.


class SweepSummary(_Findings):
    cells: int  # The number of cells in the grid.
    best: list[SweptCell]  # The ten cells with the highest scores.
    best_neighbourhoods: list[SweptCell]  # The ten with the highest neighbourhood scores.
    scores: SweptScores  # How all the cells did.
    evidence: dict[
        str, Any
    ]  # `noise`, `neighbourhood`, `pbo`, `pbo_logits` and `in_sample`, as a run has them.


class MatrixEntry(Performance):
    train: int | str  # The training length.
    test: int | str  # The test length.
    folds: int  # The number of folds.
    efficiency: Figure  # The walk-forward efficiency.
    specification: str  # Its identity in the ledger.


class MatrixSummary(_Findings):
    entries: list[MatrixEntry]  # The out-of-sample figures of each pair of lengths.
    share_positive: float  # The share of the entries whose Sharpe ratio is above zero.


class NextOrder(TypedDict):
    purpose: Literal["entry", "add", "reversal", "exit", "resize", "target"]  # What the order does.
    type: Literal["market", "stop", "limit"]  # The kind of order.
    price: Figure  # The price of a stop or limit order.
    weight: float  # The share of equity held after it or, for an add, the share that it adds.
    stop_loss: Figure  # The stop level of the position that it opens.
    take_profit: Figure  # That position's profit level.
    exit_after_bars: int | None  # The bar at whose close that position is left.


class NextTarget(TypedDict):
    """One instrument's entry in next.json. An instrument of several legs has a target for each."""

    parameters: Parameters | None  # The cell in force for the coming session.
    target: float | dict[str, float] | None  # The strategy's target, before sizing.
    weight: float | dict[str, float] | None  # The share of equity to hold, after sizing.
    stop_loss: Figure | dict[str, Figure]  # The position's stop level.
    take_profit: Figure | dict[str, Figure]  # The position's profit level.
    exit_after_bars: int | dict[str, int | None] | None  # Leave at this bar's close. The coming one is 1.
    orders: list[NextOrder] | dict[str, list[NextOrder]] | None  # The orders for the coming bar.
    as_of: Day  # The session of the last bar.
    session: Day  # The coming session.
    format_version: int  # The version of this format, which is 1.
    top_cells: NotRequired[list[Parameters]]  # Under `selection.top`, the cells whose targets are averaged.
    scale: NotRequired[float]  # Under `instrument_kfold`, what multiplies the size, unless it is 1.
    withheld: NotRequired[str]  # Why a nightly run gave no target.


class ClusterSize(TypedDict):
    where: Literal["this machine", "cluster"]  # Where the run would go.
    machines: int  # The number of machines to start.
    workers: int  # The number of workers.
    wall_seconds: float  # The time by the clock.
    cpu_seconds: float  # The CPU time used or, on a cluster, held.
    money: Figure  # The cost, if a price was given.


class StudyPlan(TypedDict):
    name: str  # The study's name.
    instruments: int  # The number of instruments.
    sessions: int  # The number of sessions in the calendar.
    sessions_per_year: float  # The number of sessions in a year.
    warmup: int  # The sessions that pass before any is scored.
    cells: int  # The number of cells in the parameter space.
    trials: dict[Literal["study"], int]  # The study's trials or, for a sampler, the most there can be.
    folds: list[FoldDates]  # Each fold's dates.
    work: dict[Literal["units", "to_compute", "reused"], int]  # The units of work, and how many are stored.
    tasks: int  # The number of tasks that the remaining units make.
    ray: str  # Where a run with the same options would go.
    workers: int  # The number of workers that it would use.
    cpu_seconds: float  # From start-up to the report: used in all processes, or held on a cluster.
    cpu_hours: float  # The same in hours.
    wall_seconds: float  # The time by the clock.
    peak_bytes: float  # The most memory that one worker would use.
    storage: dict[Literal["requests", "bytes_written"], int]  # The traffic to the store.
    money: Figure  # The cost, if a price was given.
    sizes: list[ClusterSize]  # The time and cost on this machine and on several sizes of cluster.
    recommended: ClusterSize  # The one of those sizes that is recommended.
    notes: list[str]  # What you should know about the study.
    noise: dict[Literal["paths", "members", "cells"], int]  # The size of the search on shuffled sessions.


class ListedSpecification(TypedDict):
    identity: str  # The specification's hash.
    name: str  # The study's name.
    recorded: str  # When it was first run.
    symbols: int  # Its number of symbols.
    cells: int | None  # Its number of cells.
    first_session: Day  # The first session that it has reached.
    last_session: Day  # The last session that it has reached.
    sessions: int | None  # The number of out-of-sample sessions in its last run.
    sharpe: Figure  # The Sharpe ratio of its last run.
    verdict: Verdict | None  # The verdict of its last run.
    changes: list[str]  # How it differs from the strategy's previous specification.
    reason: str | None  # Its `validation.reason`.


class ListedStrategy(TypedDict):
    strategy: str  # The strategy's name.
    trials: int  # Its number of trials.
    families: list[dict[str, Any]]  # Its trials, grouped by code and `[execution]` settings.
    specifications: list[ListedSpecification]  # Its studies.


class Declaration(TypedDict):
    trials: int  # The number of trials declared.
    note: str  # What they were.
    recorded: str  # When they were declared.


class ListedLook(HoldoutLook):
    sessions: int | None  # The number of sessions that were held back.
    sharpe: Figure  # Their Sharpe ratio, as recorded.
    verdict: Verdict | None  # Their verdict, as recorded.


class LedgerListing(TypedDict):
    trials: StoreTrials  # The number of trials in the store, and how many of them were declared.
    specifications: Specifications  # The number of distinct studies in the store.
    strategies: list[ListedStrategy]  # What has been tried with each strategy.
    declarations: list[Declaration]  # Trials that were made outside the store.
    holdout_looks: list[ListedLook]  # The looks at holdouts.


_DAY, _TIME, _SYMBOLS = "date32[day]", "timestamp[us]", "dictionary<values=string, indices=int32, ordered=0>"

# Each table's columns, with their Arrow types. A name that ends in "?" is there only for some studies.
# The tables of WITH_PARAMETERS also have a column for each of the study's parameters.
WITH_PARAMETERS = ("folds", "top_cells", "surface", "instrument_surfaces")
TABLES: dict[str, dict[str, str]] = {
    "oos": {  # The out-of-sample series, with a row for each session.
        "session": _DAY,  # The session.
        "return": "double",  # The account's return, after costs.
        "buy_and_hold": "double",  # The return of holding the same instruments.
        "turnover?": "double",  # The value traded, over the equity before.
        "instruments?": "int64",  # The number of instruments that counted.
        "risk_free?": "double",  # The session's return on cash, where `execution.risk_free` is a series.
        "gross_exposure?": "double",  # Longs plus shorts at the close, as a share of equity.
        "net_exposure?": "double",  # Longs less shorts at the close, as a share of equity.
    },
    "folds": {  # What each instrument chose in each fold that it had joined. A flat fold has null parameters.
        "symbol": "string",  # The instrument.
        "fold": "int64",  # The fold's number, from 0.
        "train_start": _DAY,  # The first session of its training.
        "train_end": _DAY,  # The last session of its training.
        "test_start": _DAY,  # The first session of its test.
        "test_end": _DAY,  # The last session of its test.
        "held_out?": "string",  # The groups that it tests, under a scheme that has groups.
        "train_score": "double",  # The chosen cell's score in training.
    },
    "top_cells": {  # Under `selection.top`, every cell that was traded in each fold. `folds` has only the best.
        "symbol": "string",  # The instrument.
        "fold": "int64",  # The fold's number.
        "top_rank": "int64",  # The cell's place among them, from 1.
        "train_score": "double",  # The cell's own score in training.
    },
    "surface": {  # Each cell's scores in each fold, averaged over the instruments that have one.
        "fold": "int64",  # The fold's number.
        "train_score": "double",  # The cell's score in training.
        "neighbourhood_score": "double",  # The mean score of the cell and its neighbours.
    },
    "trades": {  # Every out-of-sample fill, for an account that starts at 1.
        "time": _TIME,  # The bar of the fill.
        "symbol": "string",  # The instrument.
        "units": "double",  # The units bought, or sold if negative. A unit gains 1 for each point of price.
        "price": "double",  # The price, after slippage.
        "cost": "double",  # The cost of the fill.
        "position": "double",  # The units held after it.
        "reason": "string",  # Why it was made, such as `signal`, `stop`, `take_profit`, `time` or `resize`.
        "leg?": "string",  # The leg, for an instrument of several.
        "path?": "int64",  # The path, under `cpcv`.
    },
    "round_trips": {  # Each holding, from its entry to its exit. A reversal ends one and starts the next.
        "symbol": "string",  # The instrument.
        "side": "string",  # `long` or `short`.
        "reason": "string",  # The reason for its last fill, or `open` while it is held.
        "leg?": "string",  # The leg, for an instrument of several.
        "entry_time": _TIME,  # The bar of its first fill.
        "exit_time": _TIME,  # The bar of its last fill, or null while it is held.
        "units": "double",  # The most that was held.
        "entry_price": "double",  # The price of its first fill.
        "exit_price": "double",  # The price of its last fill, or null while it is held.
        "profit": "double",  # After costs and borrowing fees, for an account that starts at 1.
        "best_excursion": "double",  # The best price that it certainly saw, as a gain over the entry's.
        "worst_excursion": "double",  # The same for the worst price.
        "bars_held": "int64",  # The number of bars from the entry's to the exit's.
        "path?": "int64",  # The path, under `cpcv`.
    },
    "positions": {  # What was held at each session's close.
        "session": _DAY,  # The session.
        "symbol": "string",  # The instrument.
        "weight": "double",  # The position, as a share of equity. A short is negative.
        "leg?": "string",  # The leg, for an instrument of several.
    },
    "curves": {  # Each instrument's equity for the report, thinned if there are many.
        "symbol": _SYMBOLS,  # The instrument.
        "session": _DAY,  # The session.
        "equity": "float",  # The equity of an account that trades it alone.
        "buy_and_hold": "float",  # The equity of holding it.
    },
    "instrument_surfaces": {  # Each instrument's own scores. Empty if there is only one, or they do not fit.
        "symbol?": _SYMBOLS,  # The instrument.
        "fold": "int64",  # The fold's number.
        "train_score?": "double",  # The cell's score in training.
        "neighbourhood_score?": "double",  # The mean score of the cell and its neighbours.
    },
    "paths": {  # Under `cpcv`, each path's returns.
        "path": "int64",  # The path's number.
        "session": _DAY,  # The session.
        "return": "double",  # The path's return.
    },
    "fits": {  # For a model, how each fit went.
        "symbol": "string",  # The instrument, or the group that was pooled.
        "status": "string",  # `accepted`, or else `gap`, `shuffled`, `too_few_samples` or `not_eligible`.
        "fold": "int64",  # The fold's number.
        "training_samples": "int64",  # The number of samples fitted.
        "withheld_samples": "int64",  # The number of samples withheld.
        "best_pass": "int64",  # The pass that was frozen.
        "shuffles": "int64",  # The number of repeats on shuffled labels.
        "score": "double",  # The chosen cell's score on the withheld samples.
        "best_shuffled_score": "double",  # The best score on shuffled labels.
        "training_hit_rate": "double",  # The share of right forecasts among the fitted samples, at that pass.
        "withheld_hit_rate": "double",  # The same among the withheld samples.
        "training_error": "double",  # The error on the fitted samples, at that pass.
        "withheld_error": "double",  # The same on the withheld samples.
    },
    "forecasts": {  # For a model, every accepted fit's forecasts in its test.
        "symbol": "string",  # The instrument.
        "fold": "int64",  # The fold's number.
        "time": _TIME,  # The bar on which the forecast was made.
        "forecast": "double",  # The forecast.
        "label": "double",  # What then happened.
    },
    "spans": {  # For up to 12 of a model's accepted fits, on one instrument each, up to 250 bars a span.
        "symbol": "string",  # The instrument.
        "fold": "int64",  # The fold's number.
        "span": "string",  # `training`, `withheld` or `test`.
        "time": _TIME,  # The bar on which the forecast was made.
        "forecast": "double",  # The forecast.
        "label": "double",  # What then happened.
        "bias": "double",  # The mean so far of forecast less label.
        "equity": "double",  # The equity from trading the forecasts, from a start of 1.
    },
    "passes": {  # For a model with `passes`, the chosen cell's learning curves.
        "symbol": "string",  # The instrument, or the group that was pooled.
        "fold": "int64",  # The fold's number.
        "pass": "int64",  # The pass, from 1.
        "training_hit_rate": "double",  # The share of right forecasts among the fitted samples.
        "withheld_hit_rate": "double",  # The same among the withheld samples.
        "training_error": "double",  # The error on the fitted samples.
        "withheld_error": "double",  # The same on the withheld samples.
    },
}
