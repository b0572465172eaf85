"""Evaluating a selector once."""

from shim.cel import Evaluator


def matches(source, device):
    evaluator = Evaluator()
    return evaluator.matches(evaluator.compile(source), device)
