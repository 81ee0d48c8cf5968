"""Forms of answers beyond one number. Each table row is a gold, the answers that equal it, and those that do not."""

import pytest

from trl_multiadv.rewards import math_accuracy


def scores(gold, completions, prompt="", **row):
    columns = {key: [value] * len(completions) for key, value in {"answer": gold, **row}.items()}
    found = math_accuracy()(prompts=[prompt] * len(completions), completions=completions, **columns)
    return dict(zip(completions, found, strict=True))


def check(gold, right, wrong, box=True, **arguments):
    right, wrong = ([rf"So $\boxed{{{text}}}$." if box else text for text in texts] for texts in (right, wrong))
    assert scores(gold, right + wrong, **arguments) == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


BOXED = [
    # Times and ratios
    (
        "10:00",
        ["10:00 a.m.", r"10{:}00", r"\text{10:00}", "10 am", "10:00:00"],
        ["3:00", "10:01", "10", "0", r"\infty"],
    ),
    (r"4:30 \text{ pm}", ["4:30 PM", r"4:30\,\text{p.m.}", "16:30", "4:30", r"\text{4:30 pm}"], ["4:30 am", "2:15"]),
    ("4:30", ["04:30"], ["2:15", "8:60", r"\frac{2}{15}", "4/30", "4.30"]),
    ("12:15 am", ["0:15"], ["12:15 pm"]),
    ("1:30:00", ["01:30:00"], ["2:60:00", "1:30:01"]),
    ("4", ["4 pm"], ["4:30 pm", "4:30", "8:2"]),
    ("3:4", [r"\frac{3}{4}", "3：4"], ["6:8", "15:20", r"\frac{6}{8}", "4:3", "3", "3:4:5", "3:0"]),
    ("5:12", ["5/12", "5 : 12"], ["12:5"]),
    ("2:4:6", ["1:2:3", "3:6:9"], ["1:3:2", r"\frac{1}{6}"]),
    (r"1:\sqrt{2}", [r"\sqrt{2}:2"], [r"\sqrt{2}:1"]),
    # Sets, points and lists
    (r"\{1, 4\}", ["4, 1", r"\left\{4,1\right\}", r"x \in \{4, 1\}"], ["(1, 4)", "(4, 1)", "1 < x < 4", r"\{1\}"]),
    (r"\{1, 2, 3\}", [r"\{3, 1, 2\}"], ["(1, 2, 3)"]),
    ("(1, 2, 3)", ["1, 2, 3", "(x, y, z) = (1, 2, 3)", "y=2, x=1, z=3"], [r"\{1, 2, 3\}", "3, 2, 1", "(1, 2)"]),
    ("(2, 7)", ["2 < x < 7", r"x \in (2, 7)"], [r"\{2, 7\}", "x = 2, x = 7", "[2, 7]"]),
    ("(1, 2), (3, 4)", [r"\{(3, 4), (1, 2)\}"], ["(2, 1), (3, 4)", r"\{1, 2\}, \{3, 4\}", "1, 2, 3, 4"]),
    ("x=1, y=2", ["y=2, x=1", "(1, 2)", "1, 2"], ["x=2, y=1", "2, 1"]),
    ("1, 1, 2", ["2, 1, 1"], ["1, 2, 2"]),
    ("100, 200", ["200,100", r"100 \text{ and } 200", r"x_1 = 100, x_2 = 200"], ["100200", "100"]),
    (r"1 \pm \sqrt{2}", [r"1 - \sqrt2, 1 + \sqrt2"], [r"1 + \sqrt{2}"]),
    ("-2, 2", [r"\pm 2", r"x = \pm 2", r"x = 2 \text{ or } x = -2"], ["2", "(-2, 2)"]),
    (r"90^\circ, 60^\circ", ["60, 90"], ["60, 60"]),
    # Ranges
    (r"(3, \infty)", ["3 < x", r"x \in (3, +\infty)", r"\{t : t > 3\}"], ["x < 3", "2x - 1 > 5", "3", "x = 3"]),
    ("x > 3", [r"(3, \infty)", "3 < x"], ["y > 3", "2x > 6", "x >= 3", "3"]),
    (r"k \geqslant 2", [r"k \ge 2", "k ≥ 2", r"[2, \infty)"], ["k > 2", "2"]),
    ("[-1, 5)", [r"-1 \leq x < 5", r"x \ge -1 \text{ and } x < 5", r"5 > x \ge -1"], [r"x \ge -1 \text{ or } x < 5"]),
    (r"x < -2 \text{ or } x > 6", [r"(-\infty, -2) \cup (6, \infty)", "x > 6, x < -2"], ["(-2, 6)", "x > 6"]),
    (r"\{x | x < 0 \text{ or } x \ge 1\}", [r"(-\infty, 0) \cup [1, \infty)"], [r"(-\infty, 0) \cup (1, \infty)"]),
    (r"\{x \in \mathbb{R} : x \ne 1\}", [r"(-\infty, 1) \cup (1, \infty)", r"x \neq 1"], ["1"]),
    (r"(-\infty, 0) \cup \{1\}", [r"x < 0 \text{ or } x = 1"], ["x < 0"]),
    (r"(\frac{1}{2}, \sqrt{2}]", [r"0.5 < a \le \sqrt2", r"(0.5, \sqrt2]"], [r"0.5 \le a \le \sqrt2"]),
    (r"(-\infty, \infty)", [r"\mathbb{R}"], [r"(0, \infty)"]),
    ("a < b", ["b > a"], ["a > b"]),
    # Lists as the cell
    (["$2$", "$11$"], ["11, 2"], ["2", "11"]),
    (["$69$,$840$"], ["840, 69"], ["69840"]),
    (r'["$\\frac{3}{8}$"]', ["0.375"], ["3"]),
    (r"['$\frac{3}{8}$']", ["0.375"], ["3"]),
    ([37], ["37"], ["38"]),
    # Chinese units
    (
        "12",
        [r"12\text{ 千米}", "12千克", "12个", r"\text{12元}", "12（人）", "12米/秒"],
        ["12万元", r"12\text{亿}", "12千", "12或13"],
    ),
    ("120000", ["12万", r"12\text{万元}"], ["12", "12亿"]),
    (r"\frac{1}{2}小时", ["0.5"], ["2"]),
    ("3", ["3倍"], ["3的平方", "3以上", "3个半"]),
    # Symbols
    (r"\frac{\hbar \omega}{2}", [r"\frac{1}{2} \omega\hbar"], [r"\hbar \omega", r"\frac{h \omega}{2}"]),
    ("E_{1}", ["E_1"], ["E_2", "E"]),
    ("E_{1} - E_{2}", ["-E_2 + E_1"], ["E_2 - E_1", "0"]),
    (r"\frac{\hbar^2}{2 m_e}", [r"\frac{\hbar^{2}}{m_{e} \cdot 2}"], [r"\frac{\hbar^2}{2 m}"]),
    ("I_0 e^{-t}", ["e^{-t} I_{0}"], ["I_1 e^{-t}"]),
    (r"m_{\max} + 1", [r"1 + m_{\text{max}}"], [r"1 + m_{\min}"]),
    ("R - r", ["-r + R"], ["0", "r - R"]),
    ("x' + 1", ["1 + x'"], ["x + 1"]),
    (r"\mho(a) \bowtie 2", [r"\mho(a)\bowtie 2"], ["2"]),
    (r"\frac{1}{3}", [r"0.\overline{3}"], [r"0.\overline{6}"]),
    ("x_1^2", ["x^2_1"], ["x_2"]),
    (r"\emptyset", [r"\varnothing", r"\{\}"], ["0"]),
    ("5", ["5 = x"], ["2 3", r"\log_2 32"]),
    # Equations
    ("x = 3", ["3", "x = 1 + 2 = 3"], ["2x + 1 = 7", "x = 1 + 2", "y = 3"]),
    ("y = 2x + 1", ["2x + 1", "2x - y + 1 = 0"], ["y = 2x"]),
    ("f(n) = n^2 - n", ["n(n - 1)"], ["n^2"]),
    # Arithmetic that is left undone
    ("11", ["7 + 4 = 11", "(11)", "+11"], ["(7+4)", "7+4, 7+4", "x = 7+4", "7+4 = 4+7", "7 - (-4)", "|7+4|", "7^1+4"]),
    (
        "11",
        ["11, 11"],
        [r"\frac{7+4}{1}", "22/2", r"\{7+4\}", r"\text{7+4}", "7(4)", "[7+4]", r"7+4\%", r"\sqrt{(7+4)^2}"],
    ),
    ("-3", ["-3.0"], ["4-7", "-7+4", "(4)-(7)"]),
    (r"\frac{5}{6}", [r"\dfrac56", r"\frac{10}{12}"], [r"\frac12 + \frac13", "1/2+1/3"]),
    ("1023", [r"1.023 \times 10^3"], ["2^{10} - 1", "1000 + 23"]),
    ("(11, 2)", ["(11.0, 2)"], ["(7+4, 2)"]),
]


@pytest.mark.parametrize(("gold", "right", "wrong"), BOXED, ids=[str(row[0]) for row in BOXED])
def test_boxed_forms(gold, right, wrong):
    check(gold, right, wrong)


@pytest.mark.parametrize(
    ("prompt", "gold", "right", "wrong"),
    [
        (
            "What is 7+4?",
            "11",
            ["7 + 4 = 11", "The answer is 11.", "7+4 is 11", "7 + 4 equals 11.", "11", "The sum of 7 and 4 is 11."],
            ["(7+4)", "7+4, 7+4", "To express 7 + 4, or 7 + 4, in", "7 + 4 = 7 + 4", "4 + 7", "$7+4$", "7+4 and 4+7"],
        ),
        ("What is 7+0?", "7", ["7 + 0 = 7", "7"], ["What is 7+0?", "0 + 7"]),
        ("What is 12 divided by 4?", "3", ["3"], [r"$\frac{12}{4}$", "12 ÷ 4"]),
        ("Compute $2^{10}$.", "1024", ["$2^{10} = 1024$"], ["$2^{10}$", "2^10"]),
        ("What is the square root of 144?", "12", ["12"], [r"$\sqrt{144}$"]),
        ("Simplify 6/8.", "3/4", ["0.75", r"$\frac34$"], [r"$\frac{6}{8}$"]),
        (r"Simplify $\sqrt{12}$.", r"2\sqrt{3}", ["2√3"], ["√12"]),
        ("Expand $(x+1)^2$.", "x^2+2x+1", ["$1 + 2x + x^2$"], ["$(x + 1)^{2}$"]),
        ("Solve 2x + 1 = 7.", "3", ["x = 3"], ["$2x + 1 = 7$"]),
        ("Solve 2x + 1 = x + 2 = 3.", "3", ["3"], ["$2x + 1 = x + 2 = 3$"]),
        ("Simplify the ratio 6:8.", "3:4", ["3:4"], ["6:8"]),
        (r"Which is larger, $\frac{1}{2}$ or $\frac{1}{3}$?", "0.5", [r"$\frac{1}{2}$"], [r"$\frac{1}{3}$"]),
        ("Is the next term x+1 or x-1?", "1 + x", ["$x+1$"], ["$x-1$"]),
        ("When?", "4:30 pm", ["It ends at 4:30 p.m."], ["It ends at 4:30 am.", "It ends at 2:15 pm."]),
        (
            "多少？",
            "12",
            ["答案是12米。", "一共有 12 千克。"],
            ["答案是12万。", "答案是12或13。", "答案是13，不是12。"],
        ),
    ],
)
def test_an_answer_in_prose_counts_and_the_question_does_not(prompt, gold, right, wrong):
    check(gold, right, wrong, box=False, prompt=prompt)
    check(gold, right, wrong, box=False, prompt=[{"role": "user", "content": prompt}])


def test_several_boxes():
    right = [r"$x = \boxed{9}$ or $x = \boxed{4}$", r"One is \boxed{4}. The other is \boxed{9}."]
    right += [r"Not \boxed{7}. They are \boxed{4} and \boxed{9}.", r"\boxed{4} first. In all, \boxed{4, 9}"]
    wrong = [r"\boxed{4} and \boxed{4}", r"One is \boxed{7}. One is \boxed{4}. One is \boxed{9}."]
    check("4, 9", right, wrong, box=False)
    check("9", [r"\boxed{9}, \boxed{9}"], [r"\boxed{4} or \boxed{9}", r"$\boxed{4}$, $\boxed{9}$"], box=False)
    check("9", [r"$a = \boxed{4}$, $b = \boxed{9}$"], [r"$x = \boxed{4}$ or $x = \boxed{9}$"], box=False)
    check("(4, 9)", [r"$x = \boxed{4}$, $y = \boxed{9}$"], [r"$x = \boxed{9}$, $y = \boxed{4}$"], box=False)
    check("(1, 2), (3, 4)", [r"One is \boxed{(3, 4)}. The other is \boxed{(1, 2)}."], [], box=False)


def test_a_flagged_list_has_no_thousands_separator():
    check(["100,200"], ["200, 100"], ["100200"], is_multiple_answer=True)


@pytest.mark.parametrize(
    "row",
    [
        {"options": ["A)30", "B)45", "C)50", "D)72", "E)None of these"]},
        {"choices": ["30", "45", "50", "72"]},
        {"choices": {"label": ["A", "B", "C"], "text": ["30", "45", "50"]}},
        {"options": '{"A": "30", "B": "45", "C": "50"}'},
    ],
)
def test_an_option_is_named_by_its_letter_or_its_text(row):
    right = ["(B)", "b", "B. 45", "B: 45", r"\text{Option B}", r"\mathbf{B}", r"\text{B } 45", "45", r"45 \text{ (B)}"]
    wrong = ["B) 50", "C) 45", "A) 30, B) 45", "B) 45 or C) 50", "B, C", "BC", "50", "B + 1", r"\text{not B}", "45, 50"]
    check("B", right, wrong, **row)
    right = [
        "Answer: B",
        "The correct option is (B).",
        "**B) 45**",
        "B is the correct choice",
        "答案是B。",
        "It is 45.",
    ]
    right += ["The answer is B because 9 * 5 = 45.", "I think the answer is B.", "A good choice is B."]
    wrong = ["The answer is not B.", "It is B or C.", "B is wrong.", "", "A) 30\nB) 45\nC) 50", "The answer is B or 50"]
    check("B", right, wrong, box=False, **row)


def test_letters_need_no_options():
    check("A", ["A) 30", r"\textbf{(A)}\ 30"], ["B) 30", "30", "P(A)"])
    check("A", ["Option A."], ["A train leaves at noon."], box=False)
    check(r"\textbf{(B)}\ 45", ["B", "45"], ["C", "50"])


@pytest.mark.parametrize(
    "program",
    [
        "    return n * 3\n",
        "print(3)",
        "import math\nx = 3",
        "for i in range(3):\n    total += 3",
        "f = lambda n: n * 3",
        "#include <cstdio>\nint main() { return 3; }",
        "function triple(n) { return n * 3; }",
        "```\nx = 3\n```",
        "SELECT a FROM t LIMIT 3",
        '{"a_1": 3}',
        ["assert triple(1) == 3"],
        [{"input": "1", "output": "3"}],
    ],
)
def test_a_program_or_its_tests_is_no_gold_answer(program):
    with pytest.warns(UserWarning, match="cannot read the gold answer"):
        assert scores(program, ["3"]) == {"3": None}
