"""What a benchmark asks of each method. A question is one file or folder here: see `Question`."""

import pkgutil
from importlib import import_module

from uqbench.questions.question import METRICS, QUESTIONS, Question

__all__ = ["METRICS", "QUESTIONS", "Question"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
QUESTIONS += sorted((each() for each in Question.__subclasses__()), key=lambda each: each.order)
METRICS |= {metric.name: metric for question in QUESTIONS for metric in question.metrics}
