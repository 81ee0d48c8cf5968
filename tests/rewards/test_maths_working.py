"""What a policy can write without doing the work earns nothing, and every finished form of the answer earns 1."""

import math
import random
from fractions import Fraction

import pytest

from trl_multiadv.rewards import math_accuracy

from .test_maths_forms import check

FRAMES = [r"\boxed{%s}", "The answer is $%s$.", "<answer>$%s$</answer>", r"So $x = \boxed{%s}$"]
# Each keeps the value of what it wraps.
DISGUISES = [
    *("(%s)", "[%s]", "{%s}", r"\left(%s\right)", "%s+0", "0+%s", r"1\cdot(%s)", "(%s)^1", "(%s)^{1.0}", "-(-(%s))"),
    *(r"\frac{%s}{1}", r"\frac{2(%s)}{2}", r"(%s) \div 1", "%s+t-t", r"\frac{\pi(%s)}{\pi}", "(%s)e^{0}", "(%s)i^4"),
    *(r"\sum_{k=1}^{1}(%s)", r"\int_0^1 (%s) dt", r"\frac{d}{dt}(%s)t", r"\lim_{t \to 0}(%s)", r"(%s)\cos 0"),
    *(r"\ln(e^{%s})", r"\sqrt[3]{(%s)^3}", r"\max(%s, -10^{9})", r"\det\begin{pmatrix}%s\end{pmatrix}", "(%s)0!"),
]


def problems(rng):
    """A question, its gold, finished forms of the answer, and unfinished ones of the same value."""
    a, b, c = rng.sample(range(3, 60), 3)
    p, q = rng.sample([2, 3, 5, 7, 11], 2)
    n = a * b
    yield f"What is {a}+{b}?", a + b, [f"{a + b}.0", f"{a}+{b}={a + b}"], [f"{b}+{a}", rf"{a}\frac{{{b}}}{{1}}"]
    yield f"{a} boxes hold {b} pens each. How many pens?", n, [rf"{n}\text{{ pens}}"], [rf"{a}\times{b}", f"{a}({b})"]
    yield f"{b} children share {n} sweets.", f"{a} (sweets)", [a], [rf"\frac{{{n}}}{{{b}}}", f"{n}.0/{b}", f"{n}:{b}"]
    yield f"Choose {p} of {a + 11}.", math.comb(a + 11, p), [], [rf"\binom{{{a + 11}}}{{{p}}}"]
    yield f"A square has the area {a * a}. Its side?", a, [], [rf"\sqrt{{{a * a}}}", f"{a * a}^{{1/2}}"]
    yield f"A cube has the side {a + 10}. Its volume?", (a + 10) ** 3, [], [f"{a + 10}^3"]
    yield f"How far is {-a} from 0?", a, [], [f"|{-a}|", rf"\lceil {a - 0.5} \rceil", rf"\gcd({a}, {n})"]
    share = rf"\frac{{{p}}}{{{q}}}"
    yield f"Reduce {p * c}/{q * c}.", share, [f"{p}/{q}"], [rf"\frac{{{p * c}}}{{{q * c}}}"]
    yield f"Compare {p * 100} boys with {q * 100} girls.", f"{p}:{q}", [f"{p} : {q}"], [f"{p * 100}:{q * 100}"]
    decimal = (2 * a + 1) / 8
    yield f"Write {decimal} as a fraction.", Fraction(decimal), [rf"\dfrac{{{2 * a + 1}}}8"], [decimal, f"{decimal}0"]
    root, unreduced = rf"{p}\sqrt{{{q}}}", rf"\sqrt{{{p * p * q}}}"
    yield (
        "How long is the diagonal?",
        root,
        [unreduced],
        [rf"\sqrt{{{p * p}}}\sqrt{{{q}}}", rf"\sqrt{{{p}^2 \cdot {q}}}"],
    )
    yield f"Simplify ${unreduced}$.", root, [rf"\sqrt{{{q}}} \cdot {p}"], [unreduced, f"{p * p * q}^{{1/2}}"]
    factored, expanded = f"(x+{a})(x+{b})", f"x^2+{a + b}x+{n}"
    as_product, as_sum = [f"({b}+x)(x+{a})"], [f"{n}+{a + b}x+x^{{2}}"]
    neither = [f"x(x+{a + b})+{n}", f"x^2+{a}x+{b}x+{n}", f"x(x+{a})+{b}(x+{a})"]
    yield f"Factor {expanded}.", factored, as_product, as_sum + neither
    yield f"Write ${factored}$ without brackets.", expanded, as_sum, as_product + neither
    yield "How many paths are there?", expanded, as_sum + as_product, [neither[1]]
    yield f"Differentiate x^{a}.", f"{a}x^{{{a - 1}}}", [f"x^{{{a - 1}}} * {a}"], [rf"\frac{{d}}{{dx}}x^{{{a}}}"]
    yield f"Add {a}y to {b}y.", f"{a + b}y", [rf"y \cdot {a + b}"], [f"{a}y+{b}y", f"({a}+{b})y"]
    yield f"Divide x^2-{a * a} by x-{a}.", f"x+{a}", [f"{a}+x"], [rf"\frac{{x^2-{a * a}}}{{x-{a}}}"]
    yield f"Square z = {a}+i.", f"{a * a - 1}+{2 * a}i", [f"{2 * a}i+{a * a - 1}"], [f"({a}+i)^2"]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 4))])
def test_no_disguise_of_undone_work_is_paid(seed):
    rng, reward = random.Random(seed), math_accuracy()
    for question, gold, finished, unfinished in problems(rng):
        wrong = [*map(str, unfinished)]
        for disguise in rng.sample(DISGUISES, len(DISGUISES) if seed else 6):
            wrong.append(disguise % (rng.choice(DISGUISES) % rng.choice(unfinished)))
        expected = {rng.choice(FRAMES) % answer: int(answer in finished) for answer in (*finished, *wrong)}
        count = len(expected)
        scores = reward(prompts=[question] * count, completions=list(expected), answer=[str(gold)] * count)
        assert dict(zip(expected, scores, strict=True)) == expected, question


@pytest.mark.parametrize("seed", range(3))
def test_no_list_of_guesses_is_paid_for_two_golds(seed):
    rng, reward = random.Random(seed), math_accuracy()
    joins = [" or ", ", ", " and ", "; ", " (or ", ", maybe ", " to ", "\n", " = ", r"} \boxed{", r" \text{ or } "]
    for join in joins:
        for guesses in (rng.sample(range(2, 99), 3), rng.sample("ABCDE", 3)):
            for frame in (r"\boxed{%s}", "The answer is %s.", "%s", "**%s**"):
                completion = frame % join.join(map(str, guesses))
                assert sum(reward(completions=[completion] * 3, answer=guesses)) <= 1, completion


@pytest.mark.parametrize(
    ("prompt", "gold", "right", "wrong"),
    [
        ("What is 917+555?", "1472", ["1472"], ["917+555^1", "[917]+[555]", "917 555/1"]),
        ("What is 0.5 times 3?", "1.5", [r"\frac32", r"1\frac12"], [r"0.5 \cdot 3", r"3 \cdot \frac12", r"3 \div 2"]),
        ("", r"2^{1009}", ["2^{ 1009 }"], ["2^{1008+1}", "2^{1008}+2^{1008}"]),
        ("", r"\binom{10}{3}", ["120", r"\frac{10!}{3!7!}"], ["100+20"]),
        ("", r"\frac{n(n-1)}{2}", [r"\binom{n}{2}", r"\frac12 (n^2-n)"], [r"\sum_{k=1}^{n-1} k"]),
        ("", r"\frac{\sqrt{3}}{2}", [r"\frac12\sqrt3", r"\sqrt{\frac34}"], [r"\sin\frac{\pi}{3}"]),
        ("", r"3\sqrt{2}", [r"\sqrt{18}"], [r"\sqrt{8}+\sqrt{2}", r"\sqrt{9+9}"]),
        ("", r"\ln\frac32", [r"\ln 3 - \ln 2"], [r"\int_2^3 \frac{1}{x} dx"]),
        ("", r"33\frac{1}{3}\%", [r"\frac13", r"\frac{100}{3}\%"], [r"\frac{200}{6}\%"]),
        ("", "(1, 5)", ["1 < x < 5"], [r"(1, 3) \cup (2, 5)", "1 < x < 2+3", r"(0, 5) \cap (1, 7)"]),
        (r"Rationalise $\frac{1}{\sqrt{3}}$.", r"\frac{\sqrt3}{3}", [r"\frac13\sqrt3"], [r"\frac{1}{\sqrt3}"]),
        (r"Find $\tan 30^\circ$.", r"\frac{\sqrt3}{3}", [r"\frac{1}{\sqrt3}"], [r"\tan 30^\circ"]),
        ("Factor 2x^2+4x+2.", "2(x+1)^2", ["2(x+1)(x+1)"], ["(2x+2)(x+1)", "2(x^2+2x+1)"]),
        ("Add 1/(2x+4) + 2/(x+2).", r"\frac{5}{2(x+2)}", [r"\frac{5}{2x+4}"], [r"\frac{2}{x+2}+\frac{1}{2x+4}"]),
        ("", r"\sqrt{6p}", [r"\sqrt6 \sqrt{p}"], [r"\sqrt2 \sqrt3 \sqrt{p}"]),
        ("Multiply x+1 by x+2.", "x^2+3x+2", ["2+3x+x^2"], ["(x+2)(x+1)"]),
        ("", r"\frac{1}{\sqrt{x+1}}", ["(x+1)^{-1/2}"], []),
        ("", "xyz-1", ["-1+xyz"], []),
        ("", r"(0, 1) \cup (2, 3)", [r"0 < x < 1 \text{ or } 2 < x < 3"], []),
        ("", r"\begin{pmatrix}1&2\end{pmatrix}", [r"\left[\begin{array}{cc}1&2\end{array}\right]"], []),
        (r"Combine $\ln x + 1$.", r"\ln(ex)", [r"\ln(xe)"], [r"1 + \ln x"]),
        ("Factor xy + x.", "x(y+1)", ["(1+y)x"], ["x+yx"]),
        ("Solve 2x + y = 1 for y.", "y = 1 - 2x", ["y = -2x + 1"], ["y + 2x = 1"]),
        ("Write 25% as a decimal.", "0.25", [".25"], [r"25\%"]),
        (r"Write $x \ne 1$ in intervals.", r"(-\infty,1)\cup(1,\infty)", [r"(1,\infty)\cup(-\infty,1)"], [r"x\neq 1"]),
        ("Find the plane parallel to x+y+z=5.", "x+y+z=0", ["z = -x-y"], ["0"]),
        ("Find a+b.", "a+b=5", ["5"], ["6"]),
        ("", "y^2=4x", ["4x=y^2"], ["4x"]),
        ("", "f(2)=5", ["5"], ["2"]),
        ("", "No", ["no", r"\text{No.}"], ["On"]),
        ("", "72", [r"72 \text{ third graders}", r"72 \text{ times}"], [r"72 \text{ hundredths}", "72 (or more)"]),
        ("", "B", ["B"], ["anything but B", "B or c", "a, B", "B (maybe)"]),
        ("", "Harbour 7", [r"\text{harbour } 7"], ["Terminal 7", "7", "Harbour 8", "Harbour -7"]),
        ("", "9 May 1987", ["May 9th, 1987"], ["9 June 1987", "1987", "8 May 1987"]),
        ("", "9 May", ["May 9"], ["9 June", "9"]),
        ("", "Mrs. Hilt", [r"\text{Mrs Hilt}"], ["Mr. Hilt"]),
        ("", "She sold 72 clips.", ["72"], ["71"]),
        ("", "6th", ["6", r"6^{\text{th}}"], ["7th"]),
        ("", "288 (t-shirts)", ["288", r"288 \text{ t-shirts}"], ["289"]),
        ("", "16 (m); 12 (sq. ft)", ["16, 12"], ["16", "12"]),
        ("", "3 apples and 4 pears", ["3, 4"], ["4"]),
        ("", "2 (x)", ["2x"], ["2"]),
        ("", "2 (ab-c)", ["2ab-2c"], ["2"]),
    ],
)
def test_the_gold_sets_how_far_an_answer_goes(prompt, gold, right, wrong):
    check(gold, right, wrong, prompt=prompt)


@pytest.mark.parametrize("answer", ["(x+" * 20 + "1" + ")^9" * 20, "1e999*" * 150 + "1", "(" * 490 + "7+0" + ")" * 490])
def test_an_answer_that_is_costly_to_read_scores_zero(answer):
    check("7", [], [answer])


def test_a_second_guess_in_brackets_is_a_hedge_and_a_second_notation_is_not():
    check(
        "72", ["The answer is 72 (or 72.0)."], ["The answer is 72 (or 73).", "The answer is 72, maybe 73."], box=False
    )
    check("1/3", ["The answer is 1/3 (or 0.33)."], ["The answer is 1/3 (or 0.25)."], box=False)
    check("0.25", ["The answer is 0.25 (or 25%)."], [], box=False)
