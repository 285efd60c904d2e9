"""Drafting a commented configuration from a real table."""

from collections.abc import Iterator
from textwrap import wrap

from timv.schemas import outcomes
from timv.schemas.config import Config
from timv.schemas.dataset import Place
from timv.schemas.rule_records import RuleNote
from timv.schemas.run import Question
from timv.schemas.table import Role
from timv.tasks.profiling.questions import open_questions
from timv.tasks.profiling.structure import find_structure
from timv.tasks.report.question_text import as_key, as_toml, asked
from timv.tasks.report.rule_sheets import how_often
from timv.tasks.store.trained import model_frame
from timv.tasks.training.sample import Sample
from timv.tasks.warehouse.lake.delta import is_delta
from timv.tasks.warehouse.lake.downloads import downloaded

STORE = 'store = "models"              # it holds sampled rows: guard it like the source'
SCHEDULE = """
[schedule]                    # for `timv serve`
# score = "0 6 * * *"
# timezone = "UTC\""""
_ANSWERS = {
    "block": "# fill_blocks = true   # CHECK: it goes missing together with others; see above",
    "sentinels": '# missing = {}   # CHECK: likely to mean "unknown"; if they are real, write []',
    "mixed": "# missing = {}   # CHECK: text among its numbers; as gaps, it would be filled",
    "target": "# predictor = false   # CHECK: it gives the target away; to use it, write true",
}


def draft(config: Config, with_places: bool = True) -> str:
    """Without `with_places`, the databases are left to the folder's defaults."""
    sample = Sample(config)
    encoding = sample.encoding()
    frame = model_frame(sample.rows, sample.roles, encoding.names)
    learner = sample.rule_learner(sample.rows, encoding)
    learner.learn(sample.syntax, sample.series)
    _, roles = find_structure(
        sample.rows, sample.roles, sample.shape, config, encoding, encoding.values(frame)
    )
    smooth = sample.series.survey.traits.smooth if sample.series else []
    questions = open_questions(roles, config, smooth)
    lines = list(_settings(sample, learner.notes, with_places))
    for block in (question for question in questions if question.topic == "block"):
        text = f"CHECK: {asked(block, with_values=True)}"
        lines += [
            "",
            *wrap(text, 98, initial_indent="# ", subsequent_indent="# ", break_long_words=False),
        ]
    for name, role in roles.items():
        lines += _column(sample, name, role, [q for q in questions if name in q.columns])
    return "\n".join(lines) + "\n"


def _given(**settings: object) -> list[str]:
    return [f"{key} = {as_toml(value)}" for key, value in settings.items() if value is not None]


def place_lines(place: Place) -> Iterator[str]:
    """Of a database."""
    if place.url and not place.block:
        yield '# To keep a password out of this file, use url_env = "NAME_OF_A_VARIABLE" instead.'
        yield from _given(url=place.url.get_secret_value())
    yield from _given(url_env=place.url_env, block=place.block, schema=place.namespace)


def _settings(sample: Sample, rules: list[RuleNote], with_places: bool) -> Iterator[str]:
    source, output, target = sample.config.source, sample.config.output, sample.config.model.target
    rows = f"{sample.census.rows:,} rows"
    yield f"# Drafted by `timv init` from a table of {rows}. Read it, then `timv run`."
    yield "\n[source]"
    yield from place_lines(source) if with_places else ()
    yield from _given(
        path=source.path,
        table=source.table,
        query=source.query,
        key=sample.shape.key or None,
    )
    if not sample.shape.key:
        yield '# key = ["id"]                # without one, rows are known by their content'
    yield '# updated_at = "updated_at"   # with a key: later runs touch only the rows that changed'
    yield from _series(sample)
    yield from _csv(sample.config)
    yield "\n[output]"
    yield from place_lines(output) if with_places else ()
    yield from _given(path=output.path) or _given(table=output.table)
    yield "# flags = true                # adds timv_filled, which names each row's filled columns"
    yield "\n[model]"
    yield from [STORE] if with_places else ()
    yield "# min_confidence = 0.5        # poorer guesses stay NULL; 0 publishes them all"
    if sample.series and sample.series.key.time:
        yield "# look_ahead = false          # a fill then uses no later row"
    yield from _given(target=target) or [
        '# target = "label"            # KNN predicts it; it is never filled'
    ]
    yield from _rules(rules)
    yield from [SCHEDULE] if with_places else ()


def _rules(notes: list[RuleNote]) -> Iterator[str]:
    yield '# rules = ["total = net + tax"]   # fills obey them, and rows that do not are rejected'
    for note in (note for note in notes if note.unusable):
        yield f"# Not usable as a rule: {as_toml(note.name)}, as {as_toml(note.unusable)[1:-1]}"
    if kept := [note for note in notes if not note.unusable]:
        yield "\n# Fills obey these rules. To turn one off, remove the # before its name."
        yield "ignore_rules = ["
        for note in kept:
            words = as_toml(note.words)[1:-1].replace('\\"', '"')
            yield f"    # {as_toml(note.name)},   # {words}: {how_often(note)}"
        yield "]"


def _series(sample: Sample) -> Iterator[str]:
    if sample.series:
        key = sample.series.key
        yield "# The rows form series, so a gap is also filled from its neighbours in time."
        yield "# If they are independent, write time = false in place of these lines."
        yield from _given(entity=key.entity, time=key.time)


def _csv(config: Config) -> Iterator[str]:
    settings = config.source.csv
    if config.source.path:
        from timv.tasks.warehouse.dialects.duckdb_files.relations import settled_csv

        with downloaded(config.dataset) as dataset:
            if (path := dataset.source.path or "") and not is_delta(dataset.locate(path)):
                settings = settled_csv(path, dataset)
    if given := settings.model_dump(exclude={"types"}, exclude_defaults=True):
        yield "\n[source.csv]                  # so that tomorrow's file is read in the same way"
        yield from _given(**given)
    if settings.types:
        yield "\n[source.csv.types]            # a value that its type cannot hold stops the run"
        yield from (f"{as_key(name)} = {as_toml(kind)}" for name, kind in settings.types.items())


def _column(sample: Sample, name: str, role: Role, questions: list[Question]) -> Iterator[str]:
    column, constraints = sample.shape.by_name[name], sample.shape.constraints
    declared = as_toml(column.declared)[1:-1][:40] or "no type"
    facts = f"{declared}, {sample.census.rate(name):.1%} gaps"
    why = role.held_back if role.protected else constraints.forbids_fills(name) or role.held_back
    series = sample.series
    why = (
        outcomes.PLACES_ROWS
        if series and name in series.key.columns and not role.protected
        else why
    )
    yield f"\n[columns.{as_key(name)}]"
    if series and name in series.survey.traits.constants and not constraints.forbids_fills(name):
        yield f"# {facts}. Constant for an entity, so filled from its other rows."
    elif not why:
        yield f"# {facts}. Filled, as a {role.use}."
    else:
        verb = "Not" if outcomes.remedy(why) else "Never"
        use = ", but helps to fill others" if role.is_predictor else ""
        yield f"# {facts}. {verb} filled ({as_toml(why)[1:-1]}){use}."
        if outcomes.remedy(why) == "fill = true" and sample.census.gaps[name]:
            yield "# fill = true"
    if name in sample.rows.originals:
        words = sorted(sample.rows.originals[name].dropna().unique())
        if column.is_text or any(word.strip().lower() not in ("", "nan") for word in words):
            yield f"# CHECK: it is read as numbers, and this text as gaps: {as_toml(words)}"
    for question in questions:
        yield _ANSWERS[question.topic].format(as_toml(question.values))
