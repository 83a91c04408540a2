"""Lightning, with its checkpoints in a store."""

import argparse
import enum
import os
import pathlib
import shutil

import lightning
import pytest
import torch
from child_processes import preload
from exact_comparison import assert_same
from killed_runs import die, run
from lightning.pytorch.callbacks import ModelCheckpoint
from omegaconf import DictConfig, ListConfig, OmegaConf

import tsrdb
from tsrdb.lightning import CheckpointIO, load_from_checkpoint, locate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")
preload("lightning", "omegaconf")

SCORES = [5.0, 2.0, 4.0, 1.0, 3.0]  # One for each epoch.


class Loss(enum.Enum):
    SQUARED = 2


class Model(lightning.LightningModule):
    fatal_step = None

    def __init__(self, width=3, data=pathlib.Path("data"), loss=Loss.SQUARED):
        super().__init__()
        self.save_hyperparameters()
        self.layers = torch.nn.Sequential(torch.nn.Linear(2, width), torch.nn.BatchNorm1d(width))

    def training_step(self, batch):
        if self.global_step == self.fatal_step:
            die()
        self.log("score", SCORES[self.current_epoch])
        return (self.layers(batch) - batch[:, :1]).pow(self.hparams.loss.value).mean()

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.1)
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 4])]


def fit(directory, plugin, save_last=True, fatal_step=None, seed=0):
    torch.manual_seed(seed)
    model = Model()
    model.fatal_step = fatal_step
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=len(SCORES),
        plugins=plugin,
        callbacks=ModelCheckpoint(directory, "{epoch}", monitor="score", save_top_k=2, save_last=save_last),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, torch.utils.data.DataLoader(torch.arange(16.0).reshape(8, 2).sin(), 4), ckpt_path="last")
    final = {"model": model.state_dict(), "optimizer": trainer.optimizers[0].state_dict(), "step": trainer.global_step}
    torch.save(final, directory / "final.pt")


def fit_until_a_pointer_is_written(directory, count):
    """Dies with a collection committed that nothing points to yet."""
    replace, calls = os.replace, iter(range(count))
    os.replace = lambda *paths: die() if next(calls, None) is None else replace(*paths)
    fit(directory, CheckpointIO())


def checkpoints_in(directory):
    return sorted(file.name for file in directory.glob("*.ckpt"))


def assert_no_orphans(directory):
    pointed_to = {locate(directory / name)[1] for name in checkpoints_in(directory)}
    assert {collection.name for collection in tsrdb.collections(directory / "checkpoints.tsr")} == pointed_to
    assert not list(directory.glob(".*"))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """A run with Lightning's own files."""
    directory = tmp_path_factory.mktemp("unbroken")
    run(fit, directory, None)
    return directory


@pytest.mark.parametrize("save_last", [True, "link"])
def test_a_killed_run_resumes_from_last_and_keeps_the_same_top_k(tmp_path, unbroken, save_last):
    run(fit, tmp_path, CheckpointIO(), save_last, 5, killed=True)
    run(fit, tmp_path, CheckpointIO(), save_last, None, 1)

    assert_same(torch.load(tmp_path / "final.pt"), torch.load(unbroken / "final.pt"))
    assert checkpoints_in(tmp_path) == checkpoints_in(unbroken) == ["epoch=1.ckpt", "epoch=3.ckpt", "last.ckpt"]
    assert_no_orphans(tmp_path)

    like = {"hyper_parameters": {"loss": Loss}}
    for name in checkpoints_in(unbroken):
        found = load_from_checkpoint(Model, tmp_path / name, like=like)
        expected = load_from_checkpoint(Model, unbroken / name, weights_only=False)
        assert_same([found.state_dict(), dict(found.hparams)], [expected.state_dict(), dict(expected.hparams)])


def test_a_run_that_is_killed_while_it_saves_resumes_too(tmp_path, unbroken):
    run(fit_until_a_pointer_is_written, tmp_path, 3, killed=True)
    run(fit, tmp_path, CheckpointIO(), True, None, 1)
    assert_same(torch.load(tmp_path / "final.pt"), torch.load(unbroken / "final.pt"))
    assert_no_orphans(tmp_path)


def change_until(directory, change, fatal):
    setattr(*{"drop": (tsrdb._pointers, "drop"), "replace": (os, "replace")}[fatal], lambda *_, **__: die())
    arguments = [{"step": 2}] if change == "save_checkpoint" else []
    getattr(CheckpointIO(), change)(*arguments, directory / "a.ckpt")


@pytest.mark.parametrize(
    ("change", "fatal", "step"),
    [("save_checkpoint", "replace", 1), ("save_checkpoint", "drop", 2), ("remove_checkpoint", "drop", None)],
)
def test_the_next_save_drops_what_a_kill_left_and_nothing_else(tmp_path, change, fatal, step):
    plugin = CheckpointIO()
    plugin.save_checkpoint({"step": 1}, tmp_path / "a.ckpt")
    run(change_until, tmp_path, change, fatal, killed=True)
    if step:
        (tmp_path / "a.ckpt").rename(tmp_path / "renamed.ckpt")
    plugin.save_checkpoint({}, tmp_path / "b.ckpt")
    assert_no_orphans(tmp_path)
    assert not step or plugin.load_checkpoint(tmp_path / "renamed.ckpt") == {"step": step}


def test_a_save_within_another_leaves_its_collection_alone(tmp_path, monkeypatch):
    def interrupted(*paths):
        monkeypatch.undo()
        CheckpointIO().save_checkpoint({"step": 2}, tmp_path / "signalled.ckpt")
        os.replace(*paths)

    monkeypatch.setattr(os, "replace", interrupted)
    CheckpointIO().save_checkpoint({"step": 1}, tmp_path / "a.ckpt")
    assert checkpoints_in(tmp_path) == ["a.ckpt", "signalled.ckpt"]
    assert_no_orphans(tmp_path)


class Configured(lightning.LightningModule):
    def __init__(self, config):
        super().__init__()
        self.save_hyperparameters(config)
        self.layer = torch.nn.Linear(1, config.width)


class Composed(lightning.LightningModule):
    def __init__(self, config, sizes, activation=torch.nn.ReLU):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(1, config.width)


def saved(model, directory):
    trainer = lightning.Trainer(accelerator="cpu", plugins=CheckpointIO(), logger=False)
    trainer.strategy.connect(model)
    trainer.save_checkpoint(directory / "a.ckpt")
    return directory / "a.ckpt"


def test_a_configuration_comes_back_as_what_it_was(tmp_path):
    config = OmegaConf.create({"size": 2, "model": {"width": "${size}", "deep": {"sizes": [1, 2], "data": "???"}}})
    found = load_from_checkpoint(Configured, saved(Configured(config.model), tmp_path)).hparams
    assert type(found) is DictConfig and found == {"width": 2, "deep": {"sizes": [1, 2], "data": "???"}}


def test_a_hyperparameter_that_is_code_must_be_given_again(tmp_path):
    config, sizes = argparse.Namespace(width=2), OmegaConf.create([1, 2])
    with pytest.warns(UserWarning, match="activation"):
        file = saved(Composed(config, sizes, torch.nn.Tanh), tmp_path)
    with pytest.raises(TypeError, match="activation"):
        load_from_checkpoint(Composed, file)
    found = load_from_checkpoint(Composed, file, activation=torch.nn.Tanh).hparams
    assert found == {"config": config, "sizes": sizes, "activation": torch.nn.Tanh} and type(found.sizes) is ListConfig


def test_an_ordinary_checkpoint_still_loads_and_is_replaced(tmp_path):
    torch.save({"w": torch.ones(2)}, tmp_path / "last.ckpt")
    plugin = CheckpointIO()
    assert_same(plugin.load_checkpoint(tmp_path / "last.ckpt"), {"w": torch.ones(2)})
    plugin.save_checkpoint({"w": torch.zeros(2)}, tmp_path / "last.ckpt")
    assert_same(plugin.load_checkpoint(tmp_path / "last.ckpt"), {"w": torch.zeros(2)})


def test_a_pointer_can_be_renamed_or_moved_and_a_stale_copy_never_loads_another_step(tmp_path):
    folder = tmp_path / "run" / "deep"
    plugin = CheckpointIO(tmp_path / "run" / "all.tsr")
    plugin.save_checkpoint({"step": 1}, folder / "last.ckpt")
    (folder / "last.ckpt").rename(folder / "renamed.ckpt")
    plugin.save_checkpoint({"step": 2}, folder / "last.ckpt")
    (folder.parent / "other").mkdir()
    for name in ("copy.ckpt", "../other/stale.ckpt"):
        shutil.copy(folder / "last.ckpt", folder / name)
    for name in ("copy.ckpt", "absent.ckpt"):
        plugin.remove_checkpoint(folder / name)
    assert plugin.load_checkpoint(folder / "last.ckpt") == {"step": 2}
    plugin.save_checkpoint({"step": 3}, folder / "last.ckpt")

    folder = (tmp_path / "run").rename(tmp_path / "moved") / "deep"
    assert [plugin.load_checkpoint(folder / name)["step"] for name in ("renamed.ckpt", "last.ckpt")] == [1, 3]
    with pytest.raises(FileNotFoundError, match="stale.ckpt only points"):
        plugin.load_checkpoint(folder / "../other/stale.ckpt")


def test_what_cannot_be_saved_leaves_the_last_checkpoint(tmp_path):
    plugin, file = CheckpointIO(), tmp_path / "last.ckpt"
    scores = {"best_k_models": {"/long" * 120: torch.ones(1), "/long" * 121: torch.zeros(1)}}
    plugin.save_checkpoint(scores, file)
    with pytest.raises(TypeError, match="activation"):
        plugin.save_checkpoint({"callbacks": {"activation": torch.relu}}, file)
    with pytest.raises(ValueError, match="URL"):
        plugin.save_checkpoint({}, "s3://bucket/last.ckpt")
    assert_same(plugin.load_checkpoint(file), scores)
