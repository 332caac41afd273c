import json
import shutil
import subprocess
import sys

import pytest
from logs import BEHAVIORS, write

import recbole_mindsim
from recbole_mindsim.cli import main
from recbole_mindsim.cli.main import parse


def flags(settings):
    return [f"--{key}={value}" for key, value in settings.items()]


def test_train_prints_a_table_and_writes_only_its_run_folder(
    world, quick_mindsim, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    main(["--model=mindsim", f"--dataset={world}", "--output", "run", *flags(quick_mindsim)])
    result, printed = json.loads((tmp_path / "run" / "result.json").read_text()), capsys.readouterr().out
    assert f"{result['test']['auc']:.4f}" in printed and "synthetic" in printed
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert {path.name for path in (tmp_path / "run" / "tensorboard").iterdir()} == {"histories", "clicks"}
    assert (
        len((tmp_path / "run" / "scores.tsv").read_text().splitlines())
        == result["split"]["test"]["impressions"]
    )


def test_a_runs_config_file_repeats_it(mindsim, quick, tmp_path):
    again = recbole_mindsim.train(
        output=tmp_path,
        config_files=mindsim.path / "config.yaml",
        cache_dir=quick["cache_dir"],
        ranking_only=True,
    )
    assert again.result["test"] == mindsim.result["test"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model=MINDSimm"], 'Unknown model "MINDSimm". Did you mean "MINDSim"?'),
        (["--epoch=3"], 'Unknown setting "epoch". Did you mean "epochs"?'),
        (["--datset=x"], 'Did you mean "dataset"?'),
        (["--epochs=many"], 'epochs cannot be "many"'),
        (["--n_heads=5"], "must divide embedding_size"),
        (["--dataset=nowhere"], "nowhere does not exist"),
        (["--dataset=no-news"], "news.tsv is missing"),
        (["--dataset=broken"], "behaviors.tsv, line 4"),
        (["--config_files=nothing.yaml"], "nothing.yaml cannot be read"),
        (["--config_files=imports.yaml"], 'Unknown model "os:system"'),
        (["--text_model=no-news"], "has no model.safetensors"),
        (["--model=os:path"], "not a subclass"),
        (
            ["--model=NRMS", "--config_files=mindsim-paper", "--user_weight=2"],
            'Unknown setting "user_weight"',
        ),
        (["--models=FM,BPR"], 'Unknown setting "models"'),
        (["convert", "--simulated_users=5"], "convert adds no simulated users"),
        (["trian"], 'Did you mean "train"?'),
    ],
)
def test_bad_input_gives_one_line_and_no_output(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (write(tmp_path / "no-news") / "news.tsv").unlink()
    write(tmp_path / "broken", [*BEHAVIORS, "4\tU1"])
    (tmp_path / "imports.yaml").write_text("model: os:system")
    with pytest.raises(SystemExit) as stopped:
        main([*arguments, "--output=out/run", "--cache_dir=cache"])
    assert message in stopped.value.code and "\n" not in stopped.value.code
    assert not (tmp_path / "out").exists()


def test_a_folder_with_files_is_not_overwritten_unasked(world, quick, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(recbole_mindsim.InputError, match="not empty"):
        recbole_mindsim.train("Random", world, tmp_path, **quick)
    recbole_mindsim.train("Random", world, tmp_path, overwrite=True, **quick)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("result.json", '{"format": 99}', "Upgrade recbole-mindsim"),
        ("result.json", "{", "damaged"),
        ("model.safetensors", "cut", "damaged"),
        ("config.yaml", "epochs: [", "not valid YAML"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(mindsim, quick, tmp_path, file, content, message):
    (shutil.copytree(mindsim.path, tmp_path / "run") / file).write_text(content)
    with pytest.raises(recbole_mindsim.InputError, match=message):
        recbole_mindsim.load(tmp_path / "run", cache_dir=quick["cache_dir"]).score()


def test_no_escape_code_in_a_name_reaches_the_terminal(world, quick, tmp_path, capsys):
    dataset = shutil.copytree(world, tmp_path / "a\x1b[2Jb")
    main(["--model=Random", f"--dataset={dataset}", f"--output={tmp_path}/run", *flags(quick)])
    printed = capsys.readouterr()
    assert all("a [2Jb" in text and "\x1b" not in text for text in (printed.out, printed.err))


def test_flags_may_be_typed_either_way():
    assert parse(["convert", "--a=1=2", "--b-c", "-3", "--d", "--e=~"]) == (
        "convert",
        {"a": "1=2", "b_c": "-3", "d": "true", "e": None},
    )


def test_help_and_the_import_load_neither_torch_nor_recbole():
    script = (
        "import sys; from recbole_mindsim.cli import main; main(['--model=MINDSim', '--help']);"
        "assert not {'torch', 'recbole'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "gan_steps" in done.stdout
