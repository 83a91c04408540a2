"""The benchmark must judge fairly and keep running. Nothing here depends on how long anything takes."""

import importlib
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest


@pytest.fixture
def bench(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository / "tools")
    return lambda module: importlib.import_module(f"bench.{module}")


@pytest.mark.parametrize(
    "kind, bound, ratio, result",
    [
        ("speed", 3, 3, "met"),
        ("speed", 3.1, 3, "**missed**"),
        ("cost", 0.4, 1 / 3, "met"),
        ("cost", 0.3, 1 / 3, "**missed**"),
    ],
)
def test_targets_are_judged_on_medians_in_the_right_direction(bench, kind, bound, ratio, result):
    measure = bench("measure")
    ours, peer = measure.Series("tsrdb", [1, 2, 90]), measure.Series("peer", [5, 6, 7])
    run = measure.Run(None, None, [measure.Row("work", ours, peer, measure.Target(kind, bound))])
    assert run.rows[0].ratio == pytest.approx(ratio)
    line = bench("report").targets_table(run).splitlines()[-1]
    assert line.startswith("| work | 2 s (1 to 90) | peer: 6 s (5 to 7) |")
    assert line.endswith(f"| {result} |")


def test_model_has_its_stated_size_and_one_percent_of_it_changes(bench):
    workloads = bench("workloads")
    model = workloads.llama(16 << 20)
    before = {name: array.tobytes() for name, array in model.items()}
    workloads.change_one_percent(model)
    changed = sum(array.nbytes for name, array in model.items() if array.tobytes() != before[name])
    assert workloads.nbytes(model) == pytest.approx(16 << 20, rel=0.001)
    assert changed == pytest.approx(workloads.nbytes(model) / 100, rel=0.03)


def test_windows_onto_a_pool_give_the_store_nothing_to_share(bench):
    workloads = bench("workloads")
    model = workloads.llama(80 << 20, workloads.random_bytes(10 << 20))
    assert len({array.tobytes() for array in model.values()}) == len(model) == 291


def test_the_slow_link_shares_its_rate_and_saves_none_up(bench):
    pace = bench("servers").Pace(1000)
    delays = [pace.delay(500, now=10), pace.delay(500, now=10), pace.delay(250, now=10.5), pace.delay(100, now=60)]
    assert delays == pytest.approx([0.5, 1, 0.75, 0.1], abs=0.003)


def test_sections_are_published_one_at_a_time_between_the_markers(bench, tmp_path):
    pages, measure = bench("pages"), bench("measure")
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("<!-- bench: headlines -->\n<!-- /bench -->\n")
    page = tmp_path / "docs/performance.md"
    page.write_text("Before\n<!-- bench: loading -->\nStale\n<!-- /bench -->\nAfter\n")

    def publish(section, seconds, headline=""):
        run = measure.Run(None, None)
        ours, slow = measure.Series("tsrdb", [1, seconds, 90]), measure.Series("safetensors (torch)", [8])
        limit = measure.Series("limit: the disk", [0.5])
        run.show("loading", section, ours, slow, measure.Series("gguf", [6]), limit=limit, headline=headline)
        pages.keep(tmp_path, section, pages.Record("A host", "Releases", run.figures))
        pages.write(tmp_path, tmp_path, pages.kept(tmp_path, ["first", "second", "third"]))

    publish("second", 2)
    publish("first", 3, "In short")
    publish("second", 4)
    lines = page.read_text().splitlines()
    assert (lines[0], lines[-1]) == ("Before", "After") and "Stale" not in lines
    assert [line for line in lines if "gguf" in line] == [
        "| first | 3 s | 8 s | 6 s: gguf | 500 ms: the disk |",
        "| second | 4 s | 8 s | 6 s: gguf | 500 ms: the disk |",
    ]
    assert "| In short | 3 s | 8 s |\n\nMeasured on: A host." in (tmp_path / "README.md").read_text()


def test_the_manual_shows_the_figures_that_were_kept(bench, repository):
    pages = bench("pages")
    for name, text in pages.render(repository, pages.kept(repository, bench("__main__").SECTIONS)).items():
        assert (repository / name).read_text() == text, "run tools/dev bench --redraw"


def test_a_quick_run_cannot_be_published(bench, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["bench", "--quick", "--publish"])
    with pytest.raises(SystemExit):
        bench("__main__").parse_arguments()
    assert "cannot be published" in capsys.readouterr().err


def test_quick_run_finishes_every_section_and_cleans_up(repository, build, tmp_path):
    path = os.pathsep.join([str(repository / "tools"), str(build / "python")])
    argv = [sys.executable, "-m", "bench", "--quick", "--all", "--output", tmp_path]
    before = set(build.glob("tsrdb-bench-*"))
    done = subprocess.run(argv, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert done.stdout.count("| met |") + done.stdout.count("| **missed** |") == len(rows) > 25
    assert [row["met"] for row in rows if "wrong versions" in row["work"]] == [True]
    assert ("No GPU was measured: " in done.stdout) != any("GPU" in row["work"] for row in rows)
    assert "safetensors (torch)" in ElementTree.parse(tmp_path / "docs/figures/loading.svg").getroot().itertext()
    for page in ("README.md", "docs/performance.md"):
        text = (tmp_path / page).read_text()
        assert "a quick run" in text and "Not measured" not in text and "missed" not in text
    assert set(build.glob("tsrdb-bench-*")) == before
