"""Which procedure a study asks for."""

from wfo_dist.engine.grid_walk import GridWalk
from wfo_dist.engine.job import Job
from wfo_dist.engine.procedure import Procedure
from wfo_dist.engine.sampled_walk import SampledWalk


def procedure_for(job: Job) -> Procedure:
    """The rarer ones are imported when wanted, so that a rolling grid starts sooner."""
    if job.study.model:
        from wfo_dist.engine.model_walk.walk import ModelWalk

        return ModelWalk(job)
    if job.study.search.is_sampled:
        return SampledWalk(job)
    if job.layout is None:
        return GridWalk(job)
    from wfo_dist.engine.schemes import block_walk, event_walk, group_walk

    walks = {
        "events": event_walk.EventWalk,
        "cpcv": block_walk.BlockWalk,
        "instrument_kfold": group_walk.GroupWalk,
    }
    return walks[job.study.validation.scheme](job)
