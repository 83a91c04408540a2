"""transformers' Trainer, with its checkpoints in a store."""

import json
import pathlib
import shutil

import peft
import pytest
import safetensors.torch
import torch
from child_processes import preload
from data_files import damage
from exact_comparison import assert_same
from killed_runs import die, run
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainerState, TrainingArguments

import tsrdb
from tsrdb.trainer import CheckpointCallback
from tsrdb.transformers import export_pretrained, load_pretrained

preload("peft", "transformers.trainer", "transformers.models.llama.modeling_llama", "tsrdb.transformers")

SCORES = {2: 0.9, 4: 0.1, 6: 0.5, 8: 0.3}  # Highest is best.


class Killer(TrainerCallback):
    """Dies when the Trainer has written a directory that the next callback has not yet committed."""

    def on_save(self, args, state, control, **kwargs):
        if state.global_step == 6:
            die()


def tiny_model(adapter=False):
    sizes = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    torch.manual_seed(0)
    model = LlamaForCausalLM(
        LlamaConfig(**sizes, num_attention_heads=2, attention_dropout=0.2, tie_word_embeddings=True)
    )
    return peft.get_peft_model(model, peft.LoraConfig(r=2, task_type="CAUSAL_LM")) if adapter else model


def arguments(directory):
    return TrainingArguments(
        str(directory),
        use_cpu=True,
        max_steps=8,
        per_device_train_batch_size=2,
        learning_rate=0.01,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=2,
        save_total_limit=2,
        metric_for_best_model="score",
        load_best_model_at_end=True,
        report_to=[],
        disable_tqdm=True,
    )


def train(directory, adapter, store=None, *callbacks):
    data = [{"input_ids": row, "labels": row} for row in (torch.arange(24).reshape(6, 4) * 7 % 16).tolist()]
    args, callback = arguments(directory), store and CheckpointCallback(store)
    trainer = Trainer(
        tiny_model(adapter),
        args,
        train_dataset=data,
        eval_dataset=data[:1],
        compute_metrics=lambda _: {"score": SCORES[trainer.state.global_step]},
        callbacks=[*callbacks, callback] if store else [],
    )
    resumed = callback.restore(args) if store else None
    trainer.train(resume_from_checkpoint=resumed)
    torch.save([resumed, trainer.model.state_dict()], directory / "final.pt")


def contents(directory):
    """What a checkpoint's directory holds, less what depends on its path or on the clock."""
    (weights,) = directory.glob("*model.safetensors")
    pickles = [torch.load(directory / name) for name in ("optimizer.pt", "scheduler.pt")]
    log = json.loads((directory / "trainer_state.json").read_text())["log_history"]
    names = sorted(file.name for file in directory.iterdir())
    return [names, safetensors.torch.load_file(weights), pickles, [entry["eval_loss"] for entry in log]]


@pytest.mark.parametrize("adapter", [False, True])
def test_a_killed_run_resumes_on_an_empty_disk_as_if_unbroken(tmp_path, store, adapter):
    unbroken, lost, resumed = (tmp_path / name for name in ("unbroken", "lost", "resumed"))
    run(train, unbroken, adapter)
    run(train, lost, adapter, store, Killer(), killed=True)
    shutil.rmtree(lost)
    run(train, resumed, adapter, store)

    start, best_model = torch.load(resumed / "final.pt")
    assert start == str(resumed / "checkpoint-4")
    assert_same(best_model, torch.load(unbroken / "final.pt")[1])
    assert_same(contents(resumed / "checkpoint-8"), contents(unbroken / "checkpoint-8"))
    assert tsrdb.CheckpointManager(store).steps() == [2, 6, 8]


def write_checkpoint(args, step, callback, **progress):
    """In shards, and with what an unusual Trainer may add."""
    directory = pathlib.Path(args.output_dir, f"checkpoint-{step}")
    model = tiny_model()
    torch.nn.init.normal_(model.lm_head.weight, step)
    model.save_pretrained(directory, max_shard_size=1000)
    torch.save({"state": range(step)}, directory / "optimizer.pt")
    (directory / "rank" / "0").mkdir(parents=True)
    (directory / "rank" / "0" / "empty").touch()
    state = TrainerState(global_step=step, **progress)
    state.save_to_json(directory / "trainer_state.json")
    callback.on_save(args, state, None)
    return model, bytes_in(directory)


def bytes_in(directory):
    return {file.relative_to(directory): file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def test_the_last_sound_checkpoint_comes_back_byte_for_byte_over_a_broken_directory(tmp_path, store):
    args, callback = arguments(tmp_path / "out"), CheckpointCallback(store)
    assert callback.restore(args) is None
    _, expected = write_checkpoint(args, 1, callback)
    later, _ = write_checkpoint(args, 2, callback)
    damage(store, later.lm_head.weight.detach().numpy())
    (tmp_path / "out/checkpoint-1/config.json").rename(tmp_path / "out/checkpoint-1/stray")

    with pytest.warns(UserWarning, match="skipped"):
        assert callback.restore(args) == str(tmp_path / "out/checkpoint-1")
    assert bytes_in(tmp_path / "out/checkpoint-1") == expected


def test_damage_to_the_best_step_does_not_stop_a_run_from_resuming(tmp_path, store):
    args, callback = arguments(tmp_path / "out"), CheckpointCallback(store)
    best, _ = write_checkpoint(args, 1, callback)
    write_checkpoint(args, 2, callback, best_model_checkpoint=f"{args.output_dir}/checkpoint-1")
    damage(store, best.lm_head.weight.detach().numpy())
    with pytest.warns(UserWarning, match="best step, 1"):
        assert callback.restore(args) == str(tmp_path / "out/checkpoint-2")


def test_a_step_is_a_model_under_its_prefix(tmp_path, store):
    args, callback = arguments(tmp_path / "out"), CheckpointCallback(store)
    model, _ = write_checkpoint(args, 1, callback)
    step = callback.manager(args).collection(1)
    export_pretrained(store, tmp_path / "exported", step, prefix="model")
    for found in (load_pretrained(store, step, prefix="model"), type(model).from_pretrained(tmp_path / "exported")):
        assert_same(found.state_dict(), model.state_dict())


def test_a_step_that_the_callback_did_not_save_is_refused(tmp_path, store):
    tsrdb.CheckpointManager(store).save(1, {"model": {}})
    with pytest.raises(tsrdb.UnsupportedError, match="not saved by this callback"):
        CheckpointCallback(store).restore(arguments(tmp_path))


def test_an_empty_machine_gets_the_last_and_the_best_from_a_remote(tmp_path):
    url, lost, fresh = f"file://{tmp_path}/remote", arguments(tmp_path / "lost"), arguments(tmp_path / "fresh")
    callback = CheckpointCallback(tmp_path / "lost.tsr", remote=url)
    for step in (1, 2):
        write_checkpoint(lost, step, callback, best_model_checkpoint=f"{lost.output_dir}/checkpoint-1")
    callback.on_train_end(lost, None, None)
    callback = CheckpointCallback(tmp_path / "fresh.tsr", remote=url)
    assert callback.restore(fresh) == f"{fresh.output_dir}/checkpoint-2"
    assert (tmp_path / "fresh/checkpoint-1/trainer_state.json").exists() and callback.manager(fresh).steps() == [1, 2]
