"""The other side of a conversation: a class of yours with Gymnasium's `reset` and `step`, or a ready-made one."""

from .openenv import openenv
from .user import simulated_user

__all__ = ["openenv", "simulated_user"]
