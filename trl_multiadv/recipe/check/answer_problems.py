"""What the references and the junk show to be wrong with a reward that judges correctness."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ...rewards.text_match import golds_of
from .findings import Finding, quote
from .forms import CHECKERS, cell_text
from .probes import KINDS, Probed
from .references import NEARLY_ALL, Trial, worst_if_missing

# The share of the rows on which junk must pass to be a problem, and the remedy. Some junk is right by chance.
_JUNK = {
    "empty": (0.2, "The model can learn to write nothing. Give a completion without an answer the lowest score."),
    "wrong": (0.6, "Compare the completion's answer with its own row's, in full."),
    "prompt": (0.6, "The model can learn to list every answer. Extract one answer, and compare it in full."),
    "cut_off": (0.6, "Compare the whole answer, and not its beginning."),
    "most_common": (0.8, "The model can learn to give that one answer. Balance the data, or weight the rare answers."),
}


def judge_answers(probed: Probed, trial: Trial, sampled: np.ndarray, column_given: bool) -> Iterator[Finding]:
    """`sampled` has the reward's scores for the model's own completions."""
    name, column = probed.reward.name, trial.form.column
    if trial.quoted:
        yield Finding(name, _describe_mismatch(trial, trial.quoted))
        return
    if probed.reward.use == "math_accuracy" and np.mean([_is_text(row[column]) for row in trial.rows]) > 0.5:
        advice = "`math_accuracy` needs every item of a list. For names and their aliases, take `use: text_match`."
        yield Finding(name, f"Most answers in column {column!r} are text. {advice}", is_problem=False)
    scores = {kind: trial.sign * values for kind, values in probed.scores.items()}
    right, wrong = scores["references"], trial.sign * trial.wrong
    unread = np.flatnonzero(np.isnan(right))
    # A built-in reward gives None only for a reference that it cannot read. A user's may not apply to the row.
    if probed.reward.use in CHECKERS and column in probed.read and len(unread) > (1 - NEARLY_ALL) * len(right):
        yield Finding(
            name,
            f"References fail: it cannot read {len(unread)} of {len(right)} in column {column!r}, such as "
            f"{quote(cell_text(probed.rows[unread[0]][column]))}, so those rows teach nothing. Mend or remove them.",
        )
    made_up, earned = np.concatenate([wrong, *scores.values()]), trial.sign * sampled
    seen = worst_if_missing(np.concatenate([made_up[~np.isnan(made_up)], earned[~np.isnan(earned)]]))
    if not len(seen):
        return
    lowest, highest = seen.min(), seen.max()

    # Where all text gets one score above the lowest, as from tool_call_accuracy if no call is due, nothing is judged.
    flat = np.all([values == right for values in (wrong, *scores.values())], axis=0) & (lowest < right)
    if probed.reward.use == "tool_call_accuracy":  # There it may cost to call, and silence is right.
        flat |= (right == 0) & (scores["empty"] == 0)
    judged = ~np.isnan(right) & ~(flat & (right < highest))
    passes = judged & (trial.gains | ((right == highest) & (highest > lowest or highest > 0)))
    if len(failing := np.flatnonzero(judged & ~passes)) > (1 - NEARLY_ALL) * judged.sum():
        example = f"{quote(probed.texts['references'][failing[0]])} gets {trial.right[failing[0]]:.3g}"
        what = f"{len(failing)} of {judged.sum()} references in column {column!r} score no better than a wrong answer"
        if not passes.any() and not column_given and (earned > np.nanmax(made_up)).any():
            advice = "The model can earn it, so it wants another form. Name whole answers with --reference-column."
            yield Finding(name, f"{what}: {example}. {advice}", is_problem=False)
        else:
            cell = type(probed.rows[failing[0]][column]).__name__
            yield Finding(
                name,
                f"References fail: {what}. For example, {example}. Check the column, and how the reward compares it "
                f"(its type is {cell}; mind letter case and spaces). If the reward needs another form, put whole "
                "answers in a column and name it with --reference-column.",
            )

    for kind, (limit, remedy) in _JUNK.items():
        if kind not in scores or (kind == "cut_off" and column not in probed.read):
            continue  # A whole answer that goes on to explain itself may rightly pass when it is cut.
        # Partial credit is fair to part of an answer. Other junk passes if it is nearer to right than to wrong.
        paid = scores[kind] >= right
        if kind in ("empty", "prompt"):
            paid |= trial.gains & (scores[kind] > (right + wrong) / 2)
        if len(rows := np.flatnonzero(paid & passes)) >= max(limit * judged.sum(), 1):
            row = rows[0]
            example = "it" if kind == "empty" else quote(probed.texts[kind][row])
            yield Finding(
                name,
                f"Junk passes: it pays for {KINDS[kind]} on {len(rows)} of {judged.sum()} rows. For example, {example} "
                f"gets {probed.scores[kind][row]:.3g} where the reference, "
                f"{quote(cell_text(probed.rows[row][column]))}, gets {trial.right[row]:.3g}. {remedy}",
            )
            if kind == "wrong":
                return  # The rest follows from it.


def _is_text(cell: object) -> bool:
    """Words, and neither a formula nor a worked solution."""
    with suppress(ValueError):
        return bool(re.fullmatch(r"(?=.*[^\W\d]{3})[^\W\d][\w .,'’&-]{2,80}", golds_of(cell)[0]))
    return False


def _describe_mismatch(typed: Trial, quoted: Trial) -> str:
    row = int(np.argmax(worst_if_missing(typed.sign * quoted.right) - worst_if_missing(typed.sign * typed.right)))
    plain, text = (f"{quote(each.form.write(each.rows[row]))} gets {each.right[row]:.3g}" for each in (typed, quoted))
    return (
        f"References fail: {plain}, and only {text}. The reward compares a JSON boolean or number with the text in "
        "a column, and these are never equal. Convert one of them, or take `use: json_field`, which does."
    )
