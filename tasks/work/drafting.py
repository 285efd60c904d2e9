"""Drafting a commented configuration from a real table."""

import json
import re
from collections.abc import Iterator

from timv.schemas.config import Config
from timv.tasks.work.hints import gives_away, likely_sentinels, missing_together
from timv.tasks.work.roles import NEVER_OBSERVED, has_classes
from timv.tasks.work.sample import Sample


def draft(config: Config) -> str:
    sample = Sample(config)
    fillable = [name for name, role in sample.roles.items() if not role.held_back]
    blocks = missing_together(sample.rows.values[fillable])
    lines = [*_settings(sample), *_blocks(blocks)]
    for name in sample.roles:
        lines += _column(sample, name, in_a_block=any(name in block for block in blocks))
    return "\n".join(lines) + "\n"


def _toml(value: object) -> str:
    """JSON's strings and lists are also TOML's, and hold no line break that could end a comment."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _given(**settings: object) -> list[str]:
    return [f"{key} = {_toml(value)}" for key, value in settings.items() if value is not None]


def _settings(sample: Sample) -> Iterator[str]:
    source, output, target = sample.config.source, sample.config.output, sample.config.model.target
    yield (
        f"# Drafted by `timv init` from a table of {sample.census.rows:,} rows. Read it, then `timv"
        " run`."
    )
    yield "\n[source]"
    if source.url:
        yield '# To keep a password out of this file, use url_env = "NAME_OF_A_VARIABLE" instead.'
    yield from _given(url=source.url and source.url.get_secret_value(), url_env=source.url_env)
    yield from _given(
        schema=source.namespace,
        table=source.table,
        query=source.query,
        key=sample.shape.key or None,
    )
    if not sample.shape.key:
        yield (
            '# key = ["id"]                # there is no primary key, so rows are known by their'
            " content"
        )
    yield '# updated_at = "updated_at"   # with a key: later runs touch only the rows that changed'
    yield "\n[output]"
    yield from _given(schema=output.namespace, table=output.table)
    yield (
        '\n[model]\nstore = "models"              # it holds sampled rows: guard it like the source'
    )
    yield from _given(target=target) or [
        '# target = "label"            # KNN predicts it; it is never filled'
    ]
    yield (
        '\n[schedule]                    # for `timv serve`\n# score = "0 6 * * *"\n# timezone ='
        ' "UTC"'
    )


def _blocks(blocks: list[list[str]]) -> Iterator[str]:
    for block in blocks:
        yield f"\n# CHECK: these columns go missing together: {', '.join(map(_key, block))}."
        yield (
            "# After a failed join, fill them. If nothing happened in those rows (a cancelled"
            " flight),"
        )
        yield "# leave them: uncomment `fill = false` under each, below."


def _column(sample: Sample, name: str, in_a_block: bool) -> Iterator[str]:
    role, values, target = sample.roles[name], sample.rows.values, sample.config.model.target
    declared = _toml(sample.shape.by_name[name].declared)[1:-1][:40] or "no type"
    facts = f"{declared}, {sample.census.rate(name):.1%} gaps"
    yield f"\n[columns.{_key(name)}]"
    if not role.held_back:
        yield f"# {facts}. Filled, as a {role.use}."
    else:
        use = ", but helps to fill others" if role.is_predictor else ""
        yield (
            f"# {facts}. {'Never' if role.protected else 'Not'} filled"
            f" ({_toml(role.held_back)[1:-1]}){use}."
        )
    if role.protected:
        return
    if in_a_block:
        yield "# fill = false                # CHECK: it goes missing together with others"
    elif role.held_back not in (None, NEVER_OBSERVED, "binary") and sample.census.gaps[name]:
        yield "# fill = true"
    if role.use == "passed":
        return
    if sentinels := likely_sentinels(values[name]):
        yield (
            f"# missing = {_toml(sentinels)}   # CHECK: likely sentinels, which would mean"
            ' "unknown"'
        )
    if target and gives_away(
        values[name], values[target], has_classes(values[target], sample.config.rules(target))
    ):
        yield "# predictor = false           # CHECK: it gives the target away"
