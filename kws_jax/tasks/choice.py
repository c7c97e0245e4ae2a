"""Which task a config trains."""

from ml_collections import ConfigDict

from kws_jax.config import spots_keywords
from kws_jax.tasks.ctc import CtcTask
from kws_jax.tasks.keywords import KeywordTask
from kws_jax.tasks.task import Task


def task_class(config: ConfigDict) -> type[Task]:
    return KeywordTask if spots_keywords(config) else CtcTask
