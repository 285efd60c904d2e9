import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest

from tests.sites import customers
from timv.schemas.errors import TimvError
from timv.schemas.run import Decision
from timv.tasks import read_config
from timv.tasks.report.page import render
from timv.tasks.scoring.explain import explain
from timv.tasks.scoring.report_data import read_report_data
from timv.tasks.store import history
from timv.tasks.store.trained import Trained
from timv.tasks.store.versions import Store


@pytest.fixture(params=["folder", "s3"])
def store(request, sqlite, monkeypatch):
    """With one version, which is published."""
    if request.param == "s3":
        sqlite.configure(model=f'store = "{request.getfixturevalue("bucket")}/models"')
    sqlite.load().run()
    return Store(read_config(sqlite.path))


def test_the_life_of_versions(store, sqlite):
    def models(*words):
        done = sqlite.command("models", *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    first, then = store.require_current(), datetime.now(UTC).isoformat()
    second, third = (sqlite.train().version for _ in range(2))
    assert f"Rolled back to model {second}. The output changes at the next" in models("rollback")
    held = sqlite.train()
    assert not held.promoted
    assert "a rollback holds" in models("show", held.version)
    assert f"Model {first} was live" in models("history", "--at", then)
    assert "No model was live" in models("history", "--at", "2001-01-01")

    assert f"Pruned {held.version}, {third}." in models("prune", "--keep", 0)
    assert store.versions_by_age() == [first, second]
    assert "current, held" in models()
    assert sqlite.score().version == second
    models("release")
    assert sqlite.train().promoted
    models("promote", first)
    assert store.require_current() == first
    actions = [entry.action for entry in store.history()]
    assert actions == [
        *["promoted"] * 3,
        "rolled back",
        "stored",
        "pruned",
        "released",
        *["promoted"] * 2,
    ]


def test_concurrent_writers_lose_nothing(store):
    version = store.require_current()
    manifest, contents = store.manifest(version), store.contents(version)

    def save_and_promote(number):
        new = manifest.model_copy(update={"version": f"20270101-000000-{number:04x}"})
        store.save(new, contents)
        history.record_training(
            store,
            new,
            lambda state: Decision(
                version=new.version, promoted=True, why="test", rival=state.current
            ),
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save_and_promote, range(8)))
    decisions = [entry.decision for entry in store.history()]
    assert len(decisions) == len(store.versions()) == 9
    assert [d.rival for d in decisions[1:]] == [d.version for d in decisions[:-1]]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("arrays.npz", lambda content: content[:-10], "arrays.npz is cut short or altered"),
        (
            "model.json",
            lambda content: content.replace(b"basic", b"bogus"),
            "model.json is cut short or altered",
        ),
        ("manifest.json", lambda content: content[:99], "manifest.json is cut short"),
        (
            "manifest.json",
            lambda content: content.replace(b"manual", b"drift"),
            "manifest.json was altered",
        ),
        (
            "manifest.json",
            lambda content: content.replace(b'"format": 2', b'"format": 99'),
            "has format 99.*upgrade",
        ),
    ],
)
def test_a_damaged_version_is_refused_by_name(sqlite, name, damage, message):
    sound, broken = (sqlite.load(table=table).train().version for table in ("src", "other"))
    (path,) = sqlite.folder.glob(f"models/*/versions/{broken}/{name}")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(TimvError, match=f"model {broken}.*{message}"):
        sqlite.score()
    history.roll_back(Store(read_config(sqlite.path)), None)
    assert sqlite.score().version == sound


def test_a_worse_model_is_stored_and_not_promoted(sqlite):
    good = sqlite.load(customers(3000)).train()
    sqlite.configure(model="training_rows = 1500\nmethod = 'tmi'")
    worse = sqlite.train()
    assert (worse.promoted, worse.rival) == (False, good.version)
    assert worse.fills.challenger > worse.fills.champion
    assert sqlite.run().version == good.version
    assert len(Store(read_config(sqlite.path)).versions()) == 2
    assert f"for model {good.version}" in sqlite.command("models", "compare", worse.version).stdout


def test_a_model_and_tables_of_format_1_still_open(sqlite):
    """Never regenerate these files: they stand for what users have stored."""
    stored = Path(__file__).with_name("format1")
    shutil.copytree(stored, sqlite.folder, dirs_exist_ok=True)
    sqlite3.connect(sqlite.folder / "warehouse.db").executescript(
        (stored / "warehouse.sql").read_text()
    )
    config, answers = read_config(sqlite.path), sqlite.published()
    version = Store(config).require_current()
    assert (
        json.loads(next(stored.glob("models/*/versions/*/manifest.json")).read_text())["format"]
        == 1
    )
    assert Trained.load(config, version).knn.evaluation.learnable
    key = sqlite.one("SELECT MIN(id) FROM clean_fills WHERE fill IS NOT NULL")
    assert all(gap.reproduced == gap.published.fill for gap in explain(config, [str(key)]).gaps)
    assert "Gaps by column" in render(read_report_data(config))

    before = sqlite.frame("clean")
    settings = sqlite.path.read_text()
    restored = "[model]\nmin_confidence = 0\nfill_blocks = true\n"
    sqlite.path.write_text(settings.replace("[model]\n", restored))
    assert sqlite.score().version == version
    pd.testing.assert_frame_equal(sqlite.frame("clean"), before, atol=1e-3)
    assert sqlite.frame("clean_fills")["guess"].isna().sum() == len(answers[1])
    assert [sqlite.run().training is None for _ in range(2)] == [False, True]
    assert sqlite.score().incremental
    assert sqlite.one("SELECT MIN(run_number) FROM clean_runs") == 1


def test_the_store_is_private_unless_its_folder_is_a_groups(sqlite):
    def modes(folder):
        inside = (sqlite.folder / folder).glob("*/**/*")
        return {
            path.stat().st_mode & 0o777 for path in (*inside, *(sqlite.folder / folder).iterdir())
        }

    sqlite.load().train()
    assert modes("models") == {0o600, 0o700}
    (sqlite.folder / "team").mkdir()
    (sqlite.folder / "team").chmod(0o2775)
    sqlite.configure(model='store = "team"')
    sqlite.train()
    assert modes("team") == {0o660, 0o770}


def test_a_store_that_cannot_be_read_is_not_taken_for_empty(sqlite):
    (sqlite.folder / "models").write_text("a file is in the way")
    with pytest.raises(TimvError, match="cannot read or write the model store"):
        sqlite.load().score()


@pytest.mark.parametrize("store", ["s3"], indirect=True)
@pytest.mark.parametrize(
    ("status", "code", "is_written"),
    [(500, "InternalError", True), (409, "ConditionalRequestConflict", False), (412, "412", True)],
)
def test_a_lost_or_refused_write_to_s3_rolls_back_once(
    store, sqlite, monkeypatch, status, code, is_written
):
    from botocore.exceptions import ClientError
    from s3fs.errors import translate_boto_error

    second, _ = (sqlite.train().version for _ in range(2))
    write, replies = store.files.system.pipe_file, [status]

    def write_and_fail_once(*arguments, **options):
        if is_written or not replies:
            write(*arguments, **options)
        if replies:
            reply = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": replies.pop()}}
            raise translate_boto_error(ClientError(reply, "PutObject"))

    monkeypatch.setattr(store.files.system, "pipe_file", write_and_fail_once)
    history.roll_back(store, None)
    assert store.require_current() == second
    assert [entry.action for entry in store.history()].count("rolled back") == 1
