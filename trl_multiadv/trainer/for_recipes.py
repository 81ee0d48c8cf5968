"""All that recipes use of the trainer. They may import nothing else from it, and none of this is public."""

from .attach.environments import AlreadyScored
from .attach.prefill import PREFILL_KEY, template_options
from .attach.saved_adapter import (
    CONFIG_FILE,
    base_of,
    init_kwargs_were_used,
    is_adapter,
    load_adapter,
    load_processor,
    load_whole,
    make_room_for_tokens,
)
from .config import MultiAdvConfig
from .ensure.snapshots import save_trained
from .ensure.validator import START_PROMPTS
from .objectives import OBJECTIVES
from .options.checks import check_setup
from .options.recorded import blank_dataset, check_recorded
from .options.tasks import check_tasks
from .options.validation_rows import default_size, keep_apart, validation_generations
from .preview import Preview
from .prompts.context import Context
from .prompts.template import ChatTemplate
from .resume.changes import check_changes
from .setup import Setup
from .sources.recorded.prompts import Row, Templates
from .sources.tags import TagReader
from .trainer import MultiAdvTrainer

__all__ = [
    "CONFIG_FILE",
    "OBJECTIVES",
    "PREFILL_KEY",
    "START_PROMPTS",
    "AlreadyScored",
    "ChatTemplate",
    "Context",
    "MultiAdvConfig",
    "MultiAdvTrainer",
    "Preview",
    "Row",
    "Setup",
    "TagReader",
    "Templates",
    "base_of",
    "blank_dataset",
    "check_changes",
    "check_recorded",
    "check_setup",
    "check_tasks",
    "default_size",
    "init_kwargs_were_used",
    "is_adapter",
    "keep_apart",
    "load_adapter",
    "load_processor",
    "load_whole",
    "make_room_for_tokens",
    "save_trained",
    "template_options",
    "validation_generations",
]
