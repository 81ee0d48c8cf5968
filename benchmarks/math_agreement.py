"""Compare `math_accuracy` with TRL's `accuracy_reward` and with math-verify on public data.

    python benchmarks/math_agreement.py DATA

DATA holds gsm8k/model_solutions.jsonl (GSM8K's example model solutions, with its authors' labels), and a test.jsonl
in each of math500, olympiadbench and aqua. ASDiv is measured too if DATA has asdiv/ASDiv.xml. A reward of `None` counts
as a disagreement.
"""

import argparse
import itertools
import json
import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import math_verify
from rich.console import Console
from rich.table import Table

from trl_multiadv.rewards import math_accuracy

Row = dict[str, Any]


class Suite(NamedTuple):
    column: str
    cases: list[tuple[str, Row]]  # A completion, and the row that it is scored on.
    labels: list[bool]

    @property
    def completions(self) -> list[str]:
        return [completion for completion, _ in self.cases]

    @property
    def golds(self) -> list[str]:
        """As text, for the checkers that read nothing else."""
        cells = (row[self.column] for _, row in self.cases)
        return [cell[0].replace("$", "") if isinstance(cell, list) else cell for cell in cells]


Checker = Callable[[Suite], Sequence[float | None]]


def ours(suite: Suite) -> Sequence[float | None]:
    rows = [row for _, row in suite.cases]
    prompts = [row.get("question") or row["problem"] for row in rows]
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    return math_accuracy(suite.column)(prompts=prompts, completions=suite.completions, **columns)


def trl(suite: Suite, wrapping: str = "") -> Sequence[float | None]:
    from trl.rewards import accuracy_reward

    completions = [[{"content": text}] for text in suite.completions]
    return accuracy_reward(completions=completions, solution=[wrapping + gold + wrapping for gold in suite.golds])


def direct(suite: Suite) -> Sequence[float | None]:
    return [
        float(math_verify.verify(math_verify.parse(f"${gold}$"), math_verify.parse(text)))
        for text, gold in zip(suite.completions, suite.golds, strict=True)
    ]


CHECKERS: dict[str, Checker] = {
    "math_accuracy": ours,
    "TRL accuracy_reward": trl,
    "TRL accuracy_reward, gold in $...$": partial(trl, wrapping="$"),
    "math-verify, gold in $...$": direct,
}


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def boxed(answer: str) -> str:
    return rf"So the final answer is $\boxed{{{answer}}}$."


def olympiad_answer(row: Row) -> str:
    return row["final_answer"][0].replace("$", "").removesuffix(".")


def restyled(row: Row) -> str:
    """The same answer as another writer would set it, so that comparing the two as text is not enough."""
    answer = olympiad_answer(row).replace(r"\frac", r"\dfrac").replace(r"\left", "").replace(r"\right", "")
    answer = re.sub(r"^[A-Za-z](?:\([a-z]\))? ?=(?=[^=,]*$)", "", answer)
    if row["is_multiple_answer"] and not re.search(r"[(=]", answer):
        answer = ", ".join(reversed(answer.split(",")))
    return answer + (rf" \text{{ {row['unit']}}}" if (row["unit"] or "").isalpha() else "")


def options(row: Row, right: bool) -> list[str]:
    """The right option or the wrong ones, each in four styles."""
    styles = ["{0}", r"\text{{({0})}}", "{0}) {1}", r"\textbf{{({0})}}\ {1}"]
    chosen = [option for option in row["options"] if (option[0] == row["correct"]) == right]
    return [boxed(style.format(option[0], option[2:])) for option in chosen for style in styles]


def asdiv(path: Path) -> dict[str, Suite]:
    """Each answer without its unit, and the sum that leads to it, which is right in value but not carried out."""
    answers, sums = [], []
    for problem in ElementTree.parse(path).iter("Problem"):
        body, question, answer, formula = (
            problem.findtext(tag, "") for tag in ("Body", "Question", "Answer", "Formula")
        )
        row = {"question": f"{body} {question}", "answer": answer}
        answers.append((boxed(re.sub(r" +\([^)]*\)", "", answer)), row))
        if undone := re.fullmatch(r"([(\d.]+[-+*/][-+*/()\d.]+)=[\d.]+", formula):
            sums.append((boxed(undone[1]), row))
    return {
        "ASDiv own answer": Suite("answer", answers, [True] * len(answers)),
        "ASDiv undone sum": Suite("answer", sums, [False] * len(sums)),
    }


def suites(data: Path) -> dict[str, Suite]:
    def suite(column: str, label: bool, cases: list[tuple[str, Row]]) -> Suite:
        return Suite(column, cases, [label] * len(cases))

    def neighbours(rows: list[Row], column: str) -> list[tuple[Row, Row]]:
        return [(row, other) for row, other in itertools.pairwise(rows) if row[column] != other[column]]

    math, olympiad, aqua = (read(data / name / "test.jsonl") for name in ("math500", "olympiadbench", "aqua"))
    samples = [
        (sample, {"question": row["question"], "answer": row["ground_truth"].rpartition("A:")[2].strip()})
        for row in read(data / "gsm8k" / "model_solutions.jsonl")
        for sample in row.values()
        if isinstance(sample, dict)
    ]
    return {
        "GSM8K labels": Suite(
            "answer", [(sample["solution"], row) for sample, row in samples], [s["is_correct"] for s, _ in samples]
        ),
        "MATH-500 own answer": suite("answer", True, [(row["solution"], row) for row in math]),
        "MATH-500 another answer": suite(
            "answer", False, [(row["solution"], other) for row, other in neighbours(math, "answer")]
        ),
        "OlympiadBench own answer": suite(
            "final_answer", True, [(boxed(olympiad_answer(row)), row) for row in olympiad]
        ),
        "OlympiadBench restyled": suite("final_answer", True, [(boxed(restyled(row)), row) for row in olympiad]),
        "OlympiadBench another answer": suite(
            "final_answer",
            False,
            [(boxed(olympiad_answer(row)), other) for row, other in neighbours(olympiad, "final_answer")],
        ),
        "AQuA right option": suite("correct", True, [(text, row) for row in aqua for text in options(row, True)]),
        "AQuA wrong options": suite("correct", False, [(text, row) for row in aqua for text in options(row, False)]),
    } | (asdiv(path) if (path := data / "asdiv" / "ASDiv.xml").exists() else {})


def agreement(checker: Checker, suite: Suite) -> float:
    return sum(score == label for score, label in zip(checker(suite), suite.labels, strict=True)) / len(suite.labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    logging.disable()
    table = Table("set", "cases", *CHECKERS)
    for name, suite in suites(data).items():
        table.add_row(name, str(len(suite.cases)), *(f"{agreement(each, suite):.1%}" for each in CHECKERS.values()))
    Console().print(table)


if __name__ == "__main__":
    main()
