import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import math_agreement
from trl_multiadv.rewards import math_accuracy


def score(gold, completion, **options):
    return math_accuracy(**options)(prompts=["?"], completions=[completion], answer=[gold])[0]


@pytest.mark.parametrize(
    ("gold", "completion"),
    [
        (72, "72"),
        (72.0, "So she sold 48 + 24 = 72 clips."),
        ("She sold 48/2 = <<48/2=24>>24.\n#### 72", r"\boxed{72}"),
        ("#### 1,000", "**1,000**"),
        (1234567, "The total is $1,234,567."),
        (1000, r"\boxed{1{,}000}"),
        (1000, r"\boxed{\$1,\!000.00}"),
        (18, "She makes **$18** in 1 day."),
        (18, "**Answer:** 18 dollars for 2 days"),
        (18, "**Final Answer**:\n\n18"),
        (18, "The answer is **18**."),
        (18, "The answer is 9 * 2 = 18."),
        (18, "9 x 2 = 18"),
        (18, "She earns $18 a day"),
        (18, "#### Step 1\nFirst 9.\n#### Step 2\nThen it is 18."),
        (18, "#### 18\nChecked 2 times"),
        (18, "<think>5?</think><answer>18</answer> 3"),
        (18, r"\boxed{18 \text{ dollars}}"),
        (18, r"\boxed{\textbf{18}}"),
        (18, r"\boxed{18 apples}"),
        (18, "To get the answer, add 9 to itself, which gives 18!"),
        (6, "It costs $5 and with tax $6."),
        (7, "The sum of 3 and 4 is 7."),
        (7, "3+4=7\n\nI hope that helps!"),
        (7, "(so it is 7)"),
        (5, r"\boxed{3} no, \boxed{5}"),
        (5, "So x = 5."),
        (5, r"$\boxed 5$, in 2 steps"),
        (5.5, "It takes 5 and a half hours."),
        (5, r"\boxed{5 \text{ m}}"),
        (5, "It is 5km"),
        (5, "It is 5 m"),
        ("1, 2", "The answer is $2$ or $1$."),
        (-3, "It falls to −3°C."),
        (-3, "-$3"),
        ("007", "7"),
        ("1/2", "0.5"),
        (0.5, r"The result is \(\dfrac{1}{2}\)."),
        (2.5, "2 1/2 cups"),
        (0.1 + 0.2, "0.3"),
        (1e-09, "1e-9"),
        (1e-09, r"\boxed{1 \times 10^{-9}}"),
        ("1e-09", "0.000000001"),
        (1e20, r"\boxed{10^{20}}"),
        (2**70 + 1, str(2**70 + 1)),
        (r"\frac13", "0.333333"),
        (r"\sqrt{2}", "1.414214"),
        (25, "25%"),
        (0.25, r"\boxed{25\%}"),
        (r"25\%", "0.25"),
        (5_000_000, "It is 5 million dollars"),
        (r"2\sqrt{3}", "It is 2√3."),
        (r"2\sqrt{3}", r"$\sqrt{12}$"),
        (r"\sqrt{13}", "sqrt(13)"),
        (r"3\pi", "The area is 3π"),
        (r"90^\circ", "90 degrees"),
        ("x=5", "5"),
        ("x^2+2x+1", r"\boxed{(x+1)^2}"),
        ("p - q", "The answer is $-q + p$."),
        ("1,-2", r"\boxed{-2, 1}"),
        ("(3,4]", r"\boxed{\left(3, 4\right]}"),
        ("(1, 2)", "The point is (1,2)."),
        ("52_8", r"\boxed{52_{8}}"),
        (r"\text{east}", "The answer is East."),
        (r"\text{(C)}", r"\boxed{C}"),
        (r"\begin{pmatrix} 1/2 \\ 2 \end{pmatrix}", r"\boxed{\begin{pmatrix} 0.5 \\ 2 \end{pmatrix}}"),
    ],
)
def test_right_answers_are_accepted(gold, completion):
    assert score(gold, completion) == 1.0


@pytest.mark.parametrize(
    ("gold", "completion"),
    [
        (0, ""),
        (0, "I do not know."),
        (5, r"\boxed{}"),
        (5, r"\boxed{5} no, \boxed{3}. Not 5"),
        (5, r"<think>\boxed{5}</think> 3"),
        *((2, text) for text in ["2√3", "The answer is 2√3", r"\boxed{2\sqrt{3}}", "2 sqrt(3)", r"2 $\sqrt{3}$"]),
        *((3, text) for text in ["2√3", "3π", "It is 3 pi", r"**3\pi**", r"\boxed{3\text{ pi}}", "3x", "3i", "3²"]),
        *((3, text) for text in ["-3", "1/3", "2^3", "2**3", "0.3", "3.5", "13", "1:3", "5 - 3", "x > 3"]),
        (3, "the square root of 3"),
        (3, "It is negative 3"),
        (3, r"\boxed{3!}"),
        (r"2\sqrt{3}", "2"),
        (r"3\pi", "3"),
        (r"3\pi", "9.42"),
        (2, r"\boxed{2t}"),
        (2, r"\boxed{2\text{x}}"),
        (2, "1. Add them\n2. Done"),
        (1e-09, "2e-9"),
        (1e-09, "0"),
        (1e-09, r"\boxed{2 \times 10^{-9}}"),
        ("2e-9", "1e-9"),
        (1, "1e-9"),
        (r"10^{-30}", r"\boxed{2 \cdot 10^{-30}}"),
        (r"10^{-30} x", r"\boxed{2 \cdot 10^{-30} x}"),
        ("(0.0000001, 1)", r"\boxed{(0.0000002, 1)}"),
        (2**200, r"\boxed{2^{200} + 1}"),
        (1, "0.9999999"),
        (1_000_000, "1000000.4"),
        (r"\frac13", "0.33"),
        (r"25\%", "0.25%"),
        (2500, "25%"),
        (5, "5 million"),
        (5, r"\boxed{5 \text{ million}}"),
        *((4, text) for text in ["3 or 4", "The answer is 4 or 3", r"\boxed{3, 4}", "1 2 3 4", "**3** or **4**"]),
        (4, "$3$ or $4$"),
        (4, "It is **4** or 3"),
        (4, "The answer is 4 apples or 3 apples"),
        (4, "3 apples or 4 apples"),
        (4, "The answer is not 4"),
        (10, "1 2 3 4"),
        (7, "3 4"),
        (7, "3 + 4"),
        (7, "What is 3+4?"),
        (7, r"\boxed{3+4}"),
        (7, "3 + 4 ="),
        (7, "3 + 4 = 8"),
        (234, "1,234"),
        (12, "1,2"),
        ("(1, 2)", r"\boxed{(2, 1)}"),
        ("(3,4]", r"\boxed{[3,4]}"),
        ("52_8", r"\boxed{52_9}"),
        ("east", r"\boxed{seat}"),
        ("x=5", r"\boxed{y=5}"),
    ],
)
def test_wrong_answers_are_refused(gold, completion):
    assert score(gold, completion) == 0.0


def test_unreadable_gold_gives_none_and_one_warning():
    golds = ["", None, float("nan"), r"\frac{", "???", "see the next page", "N/A", 4]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        scores = math_accuracy()(completions=["4"] * 8, answer=golds)
    assert scores == [None] * 7 + [1.0]
    assert len(caught) == 1


def test_power_tower_is_cut_off_off_the_main_thread_and_the_next_answer_still_counts():
    reward = math_accuracy(timeout=0.5)
    completions = [r"\boxed{9^{9^{9^9}}}", r"\boxed{\sqrt{75}}"]
    golds = ["2^{2^{2^2}}", r"5\sqrt3"]  # Against a gold without powers, the tower is refused unread.
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(reward, completions=completions, answer=golds).result(60) == [0.0, 1.0]


@pytest.mark.parametrize("piece", ["{", r"\boxed{", "9", "1 ", "$", r"\(", "**", " ", "1,", "1e999", "(", "a ", "<<"])
def test_degenerate_repetition_scores_zero(piece):
    assert score(7, piece * 20_000, timeout=0.2) == 0.0


def test_worker_does_not_run_the_main_script_again_or_import_torch(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import sys\n"
        "from trl_multiadv import rewards\n"
        "print('started', file=sys.stderr)\n"
        "print(rewards.math_accuracy()(completions=['$1+x$'], answer=['x+1']))\n"
        "print({'torch', 'trl', 'transformers', 'sympy'} & set(sys.modules))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("[1.0]\nset()\n", "started\n")


@pytest.mark.long
def test_agrees_with_the_public_sets(shared_data):
    # Two MATH-500 neighbours have the answers 5 and x=5, and one OlympiadBench gold has a typing error: t(0,4].
    misses = {"MATH-500 another answer": 1, "OlympiadBench": 1}
    for name, suite in math_agreement.suites(shared_data).items():
        with warnings.catch_warnings(action="ignore"):
            missed = round((1 - math_agreement.agreement(math_agreement.ours, suite)) * len(suite.cases))
        assert missed <= misses.get(name, misses.get(name.split()[0], 0)), name


def test_a_worked_solution_is_a_gold_answer(shared_data):
    solutions = [row["ground_truth"] for row in math_agreement.read(shared_data / "gsm8k" / "model_solutions.jsonl")]
    finals = [solution.rpartition("A:")[2] for solution in solutions]
    assert math_accuracy()(completions=finals, answer=solutions) == [1] * 330
