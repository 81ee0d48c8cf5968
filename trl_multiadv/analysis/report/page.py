"""Fill the template. It has no script and fetches nothing, and all that goes into it is escaped."""

import json
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, Template, TemplateError
from markupsafe import Markup

from ... import __version__
from ...credentials import masked
from ...printable import printable
from ...runs.files import REPORT_FILE
from ...runs.run import Run, read_run
from ...targets.summary import HOW_TO_ENSURE, describe
from ...transcripts import transcript
from ..evaluation import sharpening
from . import charts, drawing, examples

LONGEST_TEXT = 1200


def write_report(folder: str | Path, output: str | Path | None = None) -> Path:
    """Write the page of the run in `folder`, by default into that folder, and return its path."""
    folder = Path(folder).expanduser()
    path = Path(output).expanduser() if output else folder / REPORT_FILE
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page, so its name must end in .html, unlike {path}.")
    try:
        page = _render(read_run(folder))
    except (AttributeError, IndexError, KeyError, TypeError, TemplateError) as error:
        raise ValueError(f"A file in {folder} is damaged: {error!r}.") from error
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
    return path


def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, finalize=_inert, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": _number, "percent": _percent, "text": _text}
    environment.globals |= {"distinct": examples.distinct, "drawing": drawing, "sharpening": sharpening}
    style = Markup(files(__package__).joinpath("templates/style.css").read_text())
    return environment.get_template(name, globals={"style": style, "version": __version__})


def _render(run: Run) -> str:
    prompts, overall = examples.read_prompts(run.folder), charts.overall(run)
    weights = {name: each["weight"] for name, each in overall.items() if each["weight"] is not None}
    # A target's weight comes and goes, so its bound says which way is better. A band has no such way.
    for name, target in run.targets.items():
        weights[name] = (target.get("at_least") is not None) - (target.get("at_most") is not None)
    late = [group for group in run.log.latest if group["step"] > 0.75 * run.log.last["step"]]
    return template("page.html").render(
        run=run,
        title=run.folder.resolve().name,
        ensured=describe(run.results["ensured"]) if "ensured" in run.results else None,
        how_to_ensure=HOW_TO_ENSURE,
        overall=overall,
        weights=weights,
        progress=charts.progress_charts(run),
        signals=charts.signal_charts(run),
        pooled_steps=charts.pooled_steps(run),
        prompt_count=len(prompts),
        prompts=examples.choose_prompts(prompts, weights),
        per_side=examples.DISTINCT_COMPLETIONS,
        repeats={
            "before": examples.Repeats(prompt.before["sampled"] for prompt in prompts if prompt.before),
            "after": examples.Repeats(prompt.after["sampled"] for prompt in prompts if prompt.after),
            "training": examples.Repeats(late),
        },
        late_step=late[0]["step"] if late else None,
    )


def _inert(value: object) -> object:
    """Every value that the page prints: no credential, and no control character."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return "\n".join(
        line if line.isprintable() else printable(line) for line in masked(value).expandtabs(4).split("\n")
    )


def _text(value: object, longest: int = LONGEST_TEXT) -> str:
    """A prompt, a completion or a setting. A long one keeps its end too, where the question or the answer is."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)  # Counts such as save_steps are stored as floats.
    is_chat = isinstance(value, list) and all(isinstance(each, dict) and "role" in each for each in value) and value
    text = masked(transcript(value) if is_chat or isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    if len(text) <= longest:
        return text
    return f"{text[: longest // 2]} [… {len(text) - longest:,} characters …] {text[-longest // 2 :]}"


def _number(value: float | None, signed: bool = False, extra_digits: int = 0) -> str:
    if not isinstance(value, int | float):
        return "–"
    size = abs(value)
    if size >= 1e9 or 1e-12 < size < 0.01:
        style = f".{2 + extra_digits}g"
    else:
        style = f",.{(size < 10) + (size < 1000) + extra_digits}f"
    return format(value, f"{'+' if signed else ''}z{style}").replace("-", "−")


def _percent(value: float | None) -> str:
    return f"{value:.0%}" if isinstance(value, int | float) else "–"
