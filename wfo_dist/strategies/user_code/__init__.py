"""Users' own functions and objects: loaded afresh, identified by content, and carried to workers."""

from wfo_dist.strategies.user_code.loading import UserCode, load_user_code

__all__ = ["UserCode", "load_user_code"]
