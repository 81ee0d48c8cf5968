"""An environment on an OpenEnv server."""

import json
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from ..credentials import remember_secrets
from ..names import suggest
from ..validation import Text, checked


class OpenEnv:
    def __init__(self, url: str, action_field: str, observation_field: str | None) -> None:
        from openenv.core.generic_client import GenericEnvClient

        self._client, self._action, self._shown = GenericEnvClient(base_url=url), action_field, observation_field

    async def reset(self, /, seed: int, **row: object) -> str:
        """The server gets the seed and the row's numbers and texts, of which it takes those that it knows."""
        plain = {name: cell for name, cell in row.items() if isinstance(cell, str | int | float)}
        await self._client.connect()
        return self._text((await self._client.reset(seed=seed, **plain)).observation)

    async def step(self, reply: str) -> tuple[str, float | None, bool, bool, dict[str, object]]:
        found = await self._client.step({self._action: reply})
        return self._text(found.observation), found.reward, found.done, False, {}

    async def close(self) -> None:
        await self._client.close()

    def _text(self, observation: dict[str, Any]) -> str:
        if self._shown is None:
            texts = [each for each in observation.values() if isinstance(each, str)]
            return texts[0] if len(texts) == 1 else json.dumps(observation, ensure_ascii=False)
        if self._shown not in observation:
            raise ValueError(f"the observation has no {self._shown!r}. {suggest(self._shown, observation)}")
        return cell if isinstance(cell := observation[self._shown], str) else json.dumps(cell, ensure_ascii=False)


@checked
def openenv(
    url: Text, *, action_field: Text = "message", observation_field: Text | None = None
) -> Callable[[], OpenEnv]:
    """For `conversation`. Each conversation is one session, so the server must allow a batch of them at once.

    Args:
        url: The server's.
        action_field: The action's field that gets the model's reply.
        observation_field: The field that the model is shown; by default the only text, or else all fields as JSON.
    """
    if not find_spec("openenv"):
        raise ValueError('An OpenEnv server needs its client: pip install "trl-multiadv[openenv]".')
    remember_secrets({"url": url})
    return partial(OpenEnv, url, action_field, observation_field)
