"""Which layout a study asks for."""

from wfo_dist.engine.job import Job
from wfo_dist.engine.schemes.block_layout import lay_out_blocks
from wfo_dist.engine.schemes.event_layout import lay_out_events
from wfo_dist.engine.schemes.group_layout import lay_out_groups
from wfo_dist.errors import StudyError
from wfo_dist.validation.layout import Layout

_LAYOUTS = {"events": lay_out_events, "cpcv": lay_out_blocks, "instrument_kfold": lay_out_groups}


def lay_out(job: Job) -> Layout | None:
    """Rolling and anchored folds need none."""
    scheme, sampler = job.study.validation.scheme, job.study.search.sampler
    if scheme not in _LAYOUTS:
        return None
    if sampler != "grid":
        raise StudyError(
            f'search.sampler = "{sampler}" works with rolling and anchored folds, and validation.scheme is '
            f'"{scheme}". Search the whole grid, or change the scheme.'
        )
    if job.strategy.is_fitted and scheme != "events":
        raise StudyError(
            f"{job.strategy.name} has a step that is fitted on one unbroken window of the instrument that it "
            f'trades, which validation.scheme = "{scheme}" does not give. Use rolling or anchored folds.'
        )
    return _LAYOUTS[scheme](job)
