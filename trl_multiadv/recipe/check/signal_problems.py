"""Whether training has anything to learn from: rewards that cannot vary, and completions that are cut off."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...intervals import estimate
from ...rewards.spec import RewardSpec
from ...targets.bounds import Target
from ..build.recipe import Recipe
from .findings import Finding
from .probes import Probed, direction, task_of, weight_of
from .sample import Sample
from .scoring import Bench

_UNBOUNDED = ("environment", "reward_model", "token_count", "tool_call_accuracy")


def judge_settings(recipe: Recipe, reward: RewardSpec, target: Target | None) -> Iterator[Finding]:
    """What no model could change."""
    name, longest, options = reward.name, recipe.args.max_completion_length, reward.options
    limit = f"max_completion_length is {longest}"
    if reward.use == "length_budget" and longest:
        key = "free_tokens" if options.get("soft") else "max_tokens"
        if (free := int(options.get(key) or 0)) >= longest:
            yield Finding(
                name,
                f"It cannot vary with length: {key} is {free} and {limit}, so every completion is within the budget. "
                f"Lower {key}, or raise max_completion_length.",
            )
    elif reward.use == "token_count" and longest and target:
        if target.gap(longest) <= 0 and target.at_least is None:
            yield Finding(
                name,
                f"Its target, {target}, can never be missed, since {limit}. Lower it, or raise max_completion_length.",
            )
        elif (target.at_least or 0) > longest:
            yield Finding(name, f"Its target, {target}, cannot be met, since {limit}. Raise max_completion_length.")
    if target and (target.at_least or 0) > 1 and ":" not in reward.use and reward.use not in _UNBOUNDED:
        yield Finding(name, f"Its target, {target}, cannot be met: {reward.use} gives at most 1. Write 95% as 0.95.")


def judge_variation(
    recipe: Recipe, bench: Bench, reward: RewardSpec, sample: Sample, probes: Sequence[Probed]
) -> Iterator[Finding]:
    name, longest = reward.name, recipe.args.max_completion_length
    if sample.varies(name).any():
        return
    sampled = sample.scores(name)
    made_up = [
        score
        for each in probes
        for kind, scores in each.scores.items()
        for score, text in zip(scores, each.texts[kind], strict=True)
        if not np.isnan(score) and not (longest and bench.count_tokens(text) > longest)
    ]
    seen = {*sampled[~np.isnan(sampled)], *made_up}
    if np.isnan(sampled).all():
        yield Finding(
            name,
            "It gave None to every completion, so it has no effect. Check its columns, and give a completion that it "
            "cannot read a low score: None means that the reward does not apply.",
            is_problem=not seen or any(each.trial for each in probes),
        )
        return
    mean, target = float(np.nanmean(sampled)), sample.targets.get(name)
    if (target and target.gap(mean) <= 0) or not (target or weight_of(recipe, name)):
        return  # A guard that holds, or a figure that is only watched.
    # Made-up text says nothing of a reward for tool calls, or of one behind a closed gate.
    is_testable = probes and not recipe.agent and not reward.gates and reward.use != "length_budget"
    if is_testable and len(seen) == 1:
        yield Finding(name, _describe_constant(bench, probes[0], min(seen), longest))
        return
    poor = direction(recipe, name) * (mean - (min(seen) + max(seen)) / 2) < 0 or seen == {0}
    advice = " If it stays so, give partial credit, show the form in the prompt, or add a `warm_start`." * bool(poor)
    yield Finding(
        name,
        f"It varies in no group (its mean is {mean:.3g}), so it teaches nothing at the start.{advice}",
        is_problem=False,
    )


def judge_cut_offs(recipe: Recipe, bench: Bench, sample: Sample, probes: Sequence[Probed]) -> Iterator[Finding]:
    tasks, longest = [task_of(recipe, row) for row in sample.rows], recipe.args.max_completion_length
    for task in dict.fromkeys(tasks):
        own = [each == task for each in tasks]
        cut, advantages = sample.scored.truncated[own], sample.explanation.advantages[own]
        if 2 * cut.sum() <= cut.numel():
            continue
        answers = [text for each in probes if each.trial and each.task == task for text in each.texts["references"]]
        fit = 2 * sum(bench.count_tokens(text) > (longest or 0) for text in answers) <= len(answers)
        # An untrained model rambles. A tight limit is sound if answers fit in it, and most groups reward finishing.
        learns = fit and (~cut).any(1).double().mean() >= 0.5 and advantages[~cut].sum() > 0
        what = (
            f"Most completions{f' of task {task!r}' if task else ''} are cut off: {cut.sum()} of {cut.numel()} reach "
            f"max_completion_length ({longest})"
        )
        if learns:
            advice = "Those that finish score better, so the model will learn to be short. Raise it if that is wrong."
            yield Finding(None, f"{what}. {advice}", is_problem=False)
        else:
            advice = "so the rewards judge unfinished text. Raise it, or ask for a shorter answer in the prompt."
            # Just over half may be the sample's luck.
            yield Finding(None, f"{what}, {advice}", is_problem=(estimate(cut.double())["low"] or 0) > 0.5)


def judge_sample(recipe: Recipe, sample: Sample, explained: bool) -> Iterator[Finding]:
    """`explained` says that some reward's own problem is already known."""
    weighted = [name for name, weight in zip(recipe.setup.owners, sample.weights, strict=True) if weight]
    if not any(sample.varies(name).any() for name in weighted):
        yield Finding(
            None,
            f"No reward with a weight varies in any of {len(sample.rows)} groups, so training has nothing to learn "
            "from. Take easier prompts if the scores are low and harder ones if they are high, give partial credit, "
            "raise num_generations or temperature, or teach the task first with a `warm_start`.",
            is_problem=not (explained or recipe.warm_start),
        )
    for name, warning in sample.imbalances().items():
        if name not in sample.targets:
            yield Finding(name, warning, is_problem=False)


def _describe_constant(bench: Bench, probed: Probed, value: float, longest: int | None) -> str:
    def differs(score: float) -> bool:
        return abs(score - value) > 0  # NaN does not.

    def score_of_filler(tokens: int) -> float:
        return bench.score(probed.reward, probed.rows[:1], [bench.filler(tokens)], "a long text")[0][0]

    if longest and not differs(score_of_filler(longest)):
        # Any made-up text that scored otherwise was too long to count.
        others = [*probed.scores.get("references", ()), *(score_of_filler(times * longest) for times in (2, 16))]
        if differing := [score for score in others if differs(score)]:
            return (
                f"It cannot vary: it gives {value:.3g} to all text within max_completion_length ({longest}), and "
                f"{differing[0]:.3g} only to a longer one. Raise max_completion_length, or lower the reward's budget."
            )
    tried = "the references, junk" if probed.form else "junk"
    return (
        f"It cannot vary: it gives {value:.3g} to {tried} and every sampled completion alike. Check it against the "
        "examples, or give partial credit. If it only guards against something rare, give it a target."
    )
