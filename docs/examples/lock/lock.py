"""A lock shows five symbols, one after the other. Each has its own key, which the model has to find out."""

KEYS = "1234"
KEY_OF = dict(zip("abcdef", "314232", strict=True))
LENGTH = 5


class Lock:
    def reset(self, symbols: str, **row: object) -> str:
        """TRL passes the dataset's row, and adds what this returns to the prompt."""
        self.symbols, self.right = symbols, []
        return symbols[0]

    def press(self, key: str) -> str:
        """Press a key, and see the next symbol, or a full stop after the last.

        Args:
            key: 1, 2, 3 or 4.
        """
        if len(self.right) < len(self.symbols):
            self.right.append(key == KEY_OF[self.symbols[len(self.right)]])
        return (self.symbols + ".")[len(self.right)]

    def get_reward(self) -> float:
        return float(sum(self.right) == len(self.symbols))


def right_key(completions: list[list[dict]], environments: list[Lock], **kwargs: object) -> list[list[float]]:
    """For each assistant turn, the share of the lock that it got right."""
    scores = []
    for messages, lock in zip(completions, environments, strict=True):
        right = iter(lock.right)
        calls = [message.get("tool_calls", []) for message in messages if message["role"] == "assistant"]
        scores.append([sum(next(right, False) for _ in turn) / len(lock.symbols) for turn in calls])
    return scores


def right_keys(completions: list[list[dict]], environments: list[Lock], **kwargs: object) -> list[float]:
    """The same reward, summed over the turns."""
    return [sum(turns) for turns in right_key(completions, environments)]
