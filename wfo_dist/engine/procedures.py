"""Which procedure a study asks for."""

from wfo_dist.engine.grid_walk import GridWalk
from wfo_dist.engine.job import Job
from wfo_dist.engine.model_walk.walk import ModelWalk
from wfo_dist.engine.procedure import Procedure
from wfo_dist.engine.sampled_walk import SampledWalk
from wfo_dist.engine.schemes.block_walk import BlockWalk
from wfo_dist.engine.schemes.event_walk import EventWalk
from wfo_dist.engine.schemes.group_walk import GroupWalk

_GRID_WALKS = {"events": EventWalk, "cpcv": BlockWalk, "instrument_kfold": GroupWalk}


def procedure_for(job: Job) -> Procedure:
    if job.study.model:
        return ModelWalk(job)
    if job.study.search.is_sampled:
        return SampledWalk(job)
    return _GRID_WALKS.get(job.study.validation.scheme, GridWalk)(job)
