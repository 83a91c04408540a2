"""What prune keeps besides the newest."""

import pytest


@pytest.fixture
def scored(cli, store):
    for step, loss in enumerate([0.9, 0.2, 0.5, 0.7, 0.8], start=1):
        cli("cp", store, store, "--to", f"step-{step}")
        cli("meta", store, "-c", f"step-{step}", "--set", f"loss={loss}", "--type", "f64")
    return store


def steps(cli, store):
    return sorted(int(row["name"][5:]) for row in cli.json("collections", store) if row["name"] != "main")


@pytest.mark.parametrize(("mode", "kept"), [("min", [2, 4, 5]), ("max", [1, 4, 5])])
def test_the_best_and_the_pinned_stay(cli, scored, mode, kept):
    cli("meta", scored, "-c", "step-4", "--set", "tsrdb.pinned=yes")
    cli("prune", scored, "step-*", "--keep-last", 1, "--keep-best", 1, "--metric", "loss", "--mode", mode)
    assert steps(cli, scored) == kept


def test_a_ranking_that_cannot_work_removes_nothing(cli, scored):
    prune = ("prune", scored, "step-*", "--keep-last", 1)
    assert "need each other" in cli(*prune, "--keep-best", 1, status=2).stderr
    assert "min or max" in cli(*prune, "--keep-best", 1, "--metric", "loss", "--mode", "low", status=2).stderr
    assert "'lost'" in cli(*prune, "--keep-best", 1, "--metric", "lost", status=None).stderr
    assert steps(cli, scored) == [1, 2, 3, 4, 5]
