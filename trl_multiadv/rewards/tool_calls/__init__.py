"""Rewards for tool calls."""

from .scoring import tool_call_accuracy, tool_call_format

__all__ = ["tool_call_accuracy", "tool_call_format"]
