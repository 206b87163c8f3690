import copy
import json
import random
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from modi.cli.main import app
from modi.errors import InputError
from modi.routing.folder import read_router, write_router
from modi.routing.training.ridge import Ridge
from modi.routing.transformer import Transformer
from tests.support.service import pool_of
from tests.support.world import dataset_of, make_records, train, write_lines


def changed(records, change):
    records = copy.deepcopy(records)
    for record in records:
        for candidate in record["candidates"]:
            candidate.update(change(candidate))
    return records


def run_train(tmp_path, records, encoder):
    (tmp_path / "pool.yaml").write_text(json.dumps(pool_of("http://127.0.0.1:1/v1")))
    path = write_lines(tmp_path / "records.jsonl", records)
    flags = ["--config", tmp_path / "pool.yaml", "--out", tmp_path / "router", "--encoder", encoder]
    return CliRunner().invoke(
        app, list(map(str, ["train", path, *flags, "--freeze-encoder"])), catch_exceptions=False
    )


@pytest.mark.slow
def test_fine_tuning_changes_the_encoder_and_learns_the_subjects(records, encoder, tmp_path):
    train(records, encoder, tmp_path / "router", freeze_encoder=False, learning_rate=1e-3)
    router = read_router(tmp_path / "router")
    figures, ids = router.manifest.validation, [[1, 100, 101, 2]]
    assert figures.beats_constant and figures.routed_quality > figures.constant_quality + 0.1
    untrained = Transformer(str(encoder), "cls").embed(ids)
    assert np.abs(router.predictor.encoder.embed(ids) - untrained).max() > 0.1


@pytest.mark.slow
def test_sparse_records_teach_as_well(records, encoder):
    chance = random.Random(0)
    sparse = [
        {**each, "candidates": chance.sample(each["candidates"], chance.choice([1, 2]))} for each in records
    ]
    figures = train(sparse, encoder).manifest.validation
    assert figures.beats_constant and figures.quality_error < 0.45


@pytest.mark.slow
def test_noise_is_called_no_better_than_a_constant(records, encoder, tmp_path):
    chance = random.Random(0)
    noise = changed(
        records[:90], lambda each: {"score": chance.random(), "model": each["model"].replace("large", "x")}
    )
    result = run_train(tmp_path, noise, encoder)
    assert "no better than a constant" in result.stdout
    assert "scored answer of large" in result.stderr and "answers of x are left out" in result.stderr
    assert read_router(tmp_path / "router").manifest.models == ["small", "medium"]


@pytest.mark.parametrize("frozen", [True, False])
def test_ten_records_with_one_score_and_a_model_seen_once_give_a_router(encoder, tmp_path, frozen):
    records = changed(make_records(10), lambda each: {"score": 1.0})
    for record in records[1:]:
        record["candidates"].pop()
    train(records, encoder, tmp_path / "router", freeze_encoder=frozen)
    assert not read_router(tmp_path / "router").manifest.validation.beats_constant


def test_negative_scores_are_mapped_onto_zero_to_one(records):
    dataset = dataset_of(changed(records[:30], lambda each: {"score": 3 * each["score"] - 5}))
    assert (dataset.scale.low, dataset.scale.high) == (-5, -2)
    np.testing.assert_array_equal(dataset.quality, dataset_of(records[:30]).quality)


def test_records_that_cannot_teach_say_why(records, encoder, tmp_path):
    with pytest.raises(InputError, match="modi score"):
        dataset_of(changed(records[:30], lambda each: {"score": None}))
    with pytest.raises(InputError, match="answers of other-large"):
        dataset_of(changed(records[:30], lambda each: {"model": f"other-{each['model']}"}))
    with pytest.raises(InputError, match="line 3"):
        run_train(tmp_path, [*records[:2], {"id": "x", "prompt": "p", "candidates": 5}], encoder)


def test_a_folder_of_other_files_is_not_replaced(router, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="would be lost"):
        write_router(tmp_path, read_router(router))
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_hidden_files_survive_training_into_their_folder(router, tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git" / "HEAD").write_text("ref")
    (tmp_path / ".env").write_text("KEY=1")
    for _ in range(2):
        write_router(tmp_path, read_router(router))
    assert ((tmp_path / ".git" / "HEAD").read_text(), (tmp_path / ".env").read_text()) == ("ref", "KEY=1")
    assert read_router(tmp_path).manifest == read_router(router).manifest


@pytest.mark.parametrize("name", [".env", "notes.txt"])
def test_other_files_in_the_encoders_folder_are_not_replaced(router, tmp_path, name):
    write_router(tmp_path, read_router(router))
    (tmp_path / "encoder" / name).write_text("mine")
    with pytest.raises(InputError, match="would be lost"):
        write_router(tmp_path, read_router(router))
    assert (tmp_path / "encoder" / name).read_text() == "mine"


def test_a_write_that_fails_leaves_the_old_router(router, tmp_path, monkeypatch):
    trained = read_router(router)
    write_router(tmp_path / "router", trained)
    write_router(tmp_path / "router", trained)

    def full_disk(self, folder):
        raise OSError("no space left")

    monkeypatch.setattr(Transformer, "save", full_disk)
    with pytest.raises(OSError, match="no space"):
        write_router(tmp_path / "router", trained)
    assert [path.name for path in tmp_path.iterdir()] == ["router"]
    assert read_router(tmp_path / "router").manifest == trained.manifest


def test_a_move_that_fails_puts_the_old_files_back(router, tmp_path, monkeypatch):
    trained, rename = read_router(router), Path.rename
    write_router(tmp_path, trained)
    before = {path: path.stat().st_ino for path in tmp_path.iterdir()}

    def fail_on_the_new_manifest(source, target):
        if target == tmp_path / "manifest.json" and source.stat().st_ino != before[target]:
            raise OSError("read-only")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", fail_on_the_new_manifest)
    with pytest.raises(OSError, match="read-only"):
        write_router(tmp_path, trained)
    assert {path: path.stat().st_ino for path in tmp_path.iterdir()} == before


def test_a_held_out_prediction_is_that_of_a_fit_without_the_row():
    chance = np.random.default_rng(0)
    features = chance.normal(size=(60, 3))
    targets = features @ [[1.0], [2.0], [0.0]] + chance.normal(0, 0.3, (60, 1))
    without = targets.copy()
    without[0] = np.nan
    assert Ridge(features).fit(targets).left_out[0] == pytest.approx(
        Ridge(features).fit(without).left_out[0], abs=1e-3
    )
