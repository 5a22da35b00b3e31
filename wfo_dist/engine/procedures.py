"""Which procedure a study asks for."""

from wfo_dist.engine.grid_walk import GridWalk
from wfo_dist.engine.job import Job
from wfo_dist.engine.procedure import Procedure


def procedure_for(job: Job) -> Procedure:
    return GridWalk(job)
